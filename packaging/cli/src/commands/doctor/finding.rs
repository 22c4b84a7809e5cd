//! What one of `doctor`'s checks found.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(message: impl Display) -> Self {
        Self {
            level: Level::Ok,
            message: message.to_string(),
            fix: None,
        }
    }

    pub fn warning(message: impl Display, fix: impl Display) -> Self {
        Self {
            level: Level::Warning,
            fix: Some(fix.to_string()),
            ..Self::ok(message)
        }
    }

    pub fn error(message: impl Display, fix: impl Display) -> Self {
        Self {
            level: Level::Error,
            ..Self::warning(message, fix)
        }
    }
}

/// The findings, or else one that says that all is well.
pub fn or_ok(mut findings: Vec<Finding>, message: impl Display) -> Vec<Finding> {
    if findings.is_empty() {
        findings.push(Finding::ok(message));
    }
    findings
}
