//! tonic, with a flow as the response stream of a call that the client abandons.

use std::convert::Infallible;

use bytes::{Buf, BufMut};
use coscope::flow::{Flow, flow};
use coscope::{OwnedScope, delay, draining};
use hyper::http::uri::PathAndQuery;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status, client, server};
use tower::service_fn;

use super::{Sessions, exits_cleanly, tokio_main};
use crate::support::ms;
use crate::{AMPLE, logged};

const CALLS: usize = 4;

/// Each message is one number.
struct Numbers;

impl Codec for Numbers {
    type Encode = u32;
    type Decode = u32;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Numbers {
    type Item = u32;
    type Error = Status;

    fn encode(&mut self, number: u32, message: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.put_u32(number);
        Ok(())
    }
}

impl Decoder for Numbers {
    type Item = u32;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<u32>, Status> {
        Ok(message.try_get_u32().ok())
    }
}

/// Counts up for ever from the number in the request.
async fn count(
    sessions: Sessions,
    request: hyper::Request<Body>,
) -> Result<hyper::Response<Body>, Infallible> {
    let method = service_fn(move |first: Request<u32>| {
        let (sessions, first) = (sessions.clone(), first.into_inner());
        let numbers = flow(move |out| {
            sessions.around(async move {
                for number in first.. {
                    out.emit(Ok::<_, Status>(number)).await;
                    delay(ms(1)).await;
                }
            })
        });
        std::future::ready(Ok(Response::new(numbers.into_stream())))
    });
    Ok(server::Grpc::new(Numbers).server_streaming(method, request).await)
}

/// Reads the start of each call, and drops it. Gives the server.
async fn abandon_calls(sessions: Sessions) -> OwnedScope {
    let (server, incoming) =
        (OwnedScope::new(), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
    let endpoint =
        Endpoint::try_from(format!("http://{}", incoming.local_addr().unwrap())).unwrap();
    let service = service_fn(move |request| count(sessions.clone(), request));
    let incoming = incoming.with_nodelay(Some(true));
    server.launch(async {
        Server::builder().serve_with_incoming_shutdown(service, incoming, draining()).await
    });

    let mut client = client::Grpc::new(endpoint.connect().await.unwrap());
    for _ in 0..CALLS {
        client.ready().await.unwrap();
        let path = PathAndQuery::from_static("/Counter/Count");
        let mut numbers =
            client.server_streaming(Request::new(7), path, Numbers).await.unwrap().into_inner();
        assert_eq!(
            [numbers.message().await.unwrap(), numbers.message().await.unwrap()],
            [Some(7), Some(8)]
        );
    }
    server
}

#[test]
fn an_abandoned_call_is_cleaned_up_and_the_server_drains() {
    exits_cleanly(CALLS, |sessions, run| {
        tokio_main(run, async {
            let server = abandon_calls(sessions.clone()).await;
            logged(&sessions.closed, CALLS).await;
            server.shutdown(AMPLE, AMPLE).await.unwrap();
        });
    });
}

#[test]
fn main_returns_just_after_a_call_was_abandoned() {
    exits_cleanly(CALLS, |sessions, run| {
        tokio_main(run, async { drop(abandon_calls(sessions).await) })
    });
}
