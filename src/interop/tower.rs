//! [`unwind_on_drop`] for every request of a tower service.

use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use crate::block::{UnwindOnDrop, unwind_on_drop};
use crate::sys::send::Send;

/// Wraps each request in [`unwind_on_drop`], so that a client's disconnect cancels its handler in
/// the ordinary way. With axum: `router.layer(UnwindOnDropLayer)`. For handlers that a shutdown should
/// wait for, use [`ScopeLayer`](crate::ScopeLayer).
#[derive(Clone, Copy, Debug, Default)]
pub struct UnwindOnDropLayer;

impl<S> Layer<S> for UnwindOnDropLayer {
    type Service = UnwindOnDropService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        UnwindOnDropService(inner)
    }
}

/// The service that [`UnwindOnDropLayer`] makes.
#[derive(Clone, Debug)]
pub struct UnwindOnDropService<S>(S);

impl<Request, S> Service<Request> for UnwindOnDropService<S>
where
    S: Service<Request, Response: Send + 'static, Error: Send + 'static, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = UnwindOnDrop<S::Future, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        unwind_on_drop(self.0.call(request))
    }
}
