//! The status codes that containerd acts on. Every other failure is `UNKNOWN`.

use containerd_shim::protos::ttrpc::{self, Code};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Coded {
    code: Code,
    message: String,
}

fn coded(code: Code, message: impl Into<String>) -> anyhow::Error {
    let message = message.into();
    Coded { code, message }.into()
}

pub fn not_found(message: impl Into<String>) -> anyhow::Error {
    coded(Code::NOT_FOUND, message)
}

pub fn already_exists(message: impl Into<String>) -> anyhow::Error {
    coded(Code::ALREADY_EXISTS, message)
}

pub fn failed_precondition(message: impl Into<String>) -> anyhow::Error {
    coded(Code::FAILED_PRECONDITION, message)
}

pub fn unimplemented(message: impl Into<String>) -> anyhow::Error {
    coded(Code::UNIMPLEMENTED, message)
}

pub fn already_finished() -> anyhow::Error {
    not_found("process already finished")
}

pub fn to_status(error: anyhow::Error) -> ttrpc::Error {
    let code = error
        .downcast_ref()
        .map_or(Code::UNKNOWN, |coded: &Coded| coded.code);
    ttrpc::Error::RpcStatus(ttrpc::get_status(code, format!("{error:#}")))
}

/// Logs a failure that must not stop the work around it.
pub fn or_warn<T>(result: anyhow::Result<T>) -> Option<T> {
    result.inspect_err(|error| log::warn!("{error:#}")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_code_and_the_whole_message() {
        let ttrpc::Error::RpcStatus(status) = to_status(not_found("gone").context("kill")) else {
            panic!("not a status");
        };
        assert_eq!(
            (status.code(), status.message()),
            (Code::NOT_FOUND, "kill: gone")
        );
    }
}
