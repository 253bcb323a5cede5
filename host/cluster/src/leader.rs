//! Whether some replica leads, as seen from outside.

use std::time::{Duration, Instant};

use berth_objects::json::given;

use crate::api::{Api, ApiError, path};

const POLL: Duration = Duration::from_millis(200);

/// The holder of the Lease, if it renews it. That is watched for, since clocks may differ.
pub(crate) async fn find(
    api: &Api,
    namespace: &str,
    name: &str,
) -> Result<Option<String>, ApiError> {
    let place = format!("{}/{name}", path("coordination.k8s.io/v1", namespace, "leases"));
    let (began, mut first) = (Instant::now(), None);
    loop {
        let now = match api.get(&place).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            other => other?["spec"].take(),
        };
        let holder = given(&now["holderIdentity"]);
        // A leader renews eight times in the duration.
        let patience = Duration::from_secs(now["leaseDurationSeconds"].as_u64().unwrap_or(0)) / 2;
        if holder.is_none() || *first.get_or_insert_with(|| now.clone()) != now {
            return Ok(holder);
        } else if began.elapsed() > patience {
            return Ok(None);
        }
        tokio::time::sleep(POLL).await;
    }
}
