//! A task's statistics, in one shape for both cgroup versions.

use std::collections::BTreeMap;

use containerd_client::services::v1::MetricsRequest;
use containerd_shim::protos::protobuf::reflect::{ReflectFieldRef, ReflectValueRef};
use containerd_shim::protos::protobuf::{Message, MessageDyn};
use containerd_shim::protos::{cgroups, cgroups_v2};
use tonic::Status;

use crate::{Result, Task, call, settings};

impl Task<'_> {
    /// The whole numbers of `Stats` by their path in the message, such as `memory.usage.limit`.
    pub fn metrics(&self) -> Result<BTreeMap<String, u64>> {
        let request = self.node.request(MetricsRequest {
            filters: vec![format!("id=={}", self.id)],
        });
        let metrics = call(self.node.client().tasks().metrics(request))?.metrics;
        let data = metrics.into_iter().find_map(|metric| metric.data);
        let data = data.ok_or_else(|| Status::not_found("the shim gave no metrics"))?;

        let message: Box<dyn MessageDyn> = if settings::cgroup_v2() {
            assert_eq!(data.type_url, "io.containerd.cgroups.v2.Metrics");
            Box::new(cgroups_v2::metrics::Metrics::parse_from_bytes(&data.value).expect("decode"))
        } else {
            assert_eq!(data.type_url, "io.containerd.cgroups.v1.Metrics");
            Box::new(cgroups::metrics::Metrics::parse_from_bytes(&data.value).expect("decode"))
        };
        let mut numbers = BTreeMap::new();
        flatten(
            "",
            &ReflectValueRef::Message((&*message).into()),
            &mut numbers,
        );
        Ok(numbers)
    }
}

fn flatten(path: &str, value: &ReflectValueRef, numbers: &mut BTreeMap<String, u64>) {
    if let Some(number) = value.to_u64() {
        numbers.insert(path[1..].into(), number);
    }
    let Some(message) = value.to_message() else {
        return;
    };
    for field in message.descriptor_dyn().fields() {
        let path = format!("{path}.{}", field.name());
        if let ReflectFieldRef::Repeated(items) = field.get_reflect(&*message) {
            for (index, item) in items.into_iter().enumerate() {
                flatten(&format!("{path}.{index}"), &item, numbers);
            }
        } else {
            let value = field.get_singular_field_or_default(&*message);
            // A number that is not there is zero. A message that is not there is missing.
            if value.to_u64().is_some() || field.has_field(&*message) {
                flatten(&path, &value, numbers);
            }
        }
    }
}
