// What `.ci/package` puts after the README's first example, if that has no `main` of its own.

use coscope::try_scope;

#[derive(Debug, PartialEq)]
struct Dashboard {
    stats: u32,
    alerts: u32,
}

#[derive(Debug, PartialEq)]
struct ApiError;

struct Api {
    is_up: bool,
}

impl Api {
    async fn stats(&self) -> Result<u32, ApiError> {
        coscope::delay(std::time::Duration::from_millis(1)).await;
        Ok(7)
    }

    async fn alerts(&self) -> Result<u32, ApiError> {
        self.is_up.then_some(2).ok_or(ApiError)
    }
}

#[coscope::main]
async fn main() {
    assert_eq!(load_dashboard(&Api { is_up: true }).await, Ok(Dashboard { stats: 7, alerts: 2 }));
    assert_eq!(load_dashboard(&Api { is_up: false }).await, Err(ApiError));
}
