//! Running the requests of an HTTP service in a scope.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use tower_layer::Layer;
use tower_service::Service;

use crate::job::Name;
use crate::job::{CancelCause, Job, Outcome};
use crate::scope::policy::Supervised;
use crate::scope::{OwnedScope, Spawner};

/// Runs each request's handler as a child of an [`OwnedScope`], so that [shutting that
/// down](OwnedScope::shutdown) drains, cancels and awaits the handlers too. With axum:
/// `router.layer(ScopeLayer::new(&server))`.
///
/// A handler inherits the scope's context, sees [`draining`](crate::draining), and is named in dumps
/// by its method and path. A client's disconnect cancels it in the ordinary way. A request that the
/// scope refuses or cancels gets a 503.
#[derive(Clone, Debug)]
pub struct ScopeLayer(Spawner<Supervised>);

impl ScopeLayer {
    /// It does not keep `scope` alive.
    pub fn new(scope: &OwnedScope) -> Self {
        Self(scope.spawner().handling_refusals())
    }
}

impl<S> Layer<S> for ScopeLayer {
    type Service = ScopeService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ScopeService { inner, scope: self.0.clone() }
    }
}

/// The service that [`ScopeLayer`] makes.
#[derive(Clone, Debug)]
pub struct ScopeService<S> {
    inner: S,
    scope: Spawner<Supervised>,
}

struct CancelOnDrop(Job);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.0.cancel(CancelCause::OwnerDropped);
    }
}

impl<S, In, Out> Service<Request<In>> for ScopeService<S>
where
    S: Service<
            Request<In>,
            Response = Response<Out>,
            Error: Send + 'static,
            Future: Send + 'static,
        >,
    Out: Default + Send + 'static,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Out>, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let name = Name::new(format!("{} {}", request.method(), request.uri().path()));
        let handler = self.inner.call(request);
        let child = self.scope.with(name).spawn(async { Ok::<_, Infallible>(handler.await) });
        let client = CancelOnDrop(Job::clone(&child));
        Box::pin(async move {
            let _client = client;
            match child.await {
                Outcome::Completed(reply) => reply,
                Outcome::Panicked(panic) => panic.resume(),
                Outcome::Cancelled(_) => {
                    let mut refusal = Response::new(Out::default());
                    *refusal.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
                    Ok(refusal)
                }
            }
        })
    }
}
