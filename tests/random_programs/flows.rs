//! Builds and collects flows, and checks that those which lose nothing deliver every value.

use std::sync::{Arc, OnceLock};

use coscope::flow::{
    self, BoxFlowOnce, Eagerly, Flow, Lazily, MutableSharedFlow, Never, Subscription,
};
use coscope::{scope, try_scope};
use futures_util::{FutureExt, TryFutureExt};

use crate::ledger::{Due, Fault, Value};
use crate::place::Place;
use crate::program::{Pairing, Pipe, Sharing, Stage, Step, Subscriber, Terminal};
use crate::steps::{Ending, clean_up, or_panic, run};
use crate::support::ms;

type Values = BoxFlowOnce<'static, Value, Fault>;

fn fallible(values: impl Flow<Item = Value, Error = Never> + Send + 'static) -> Values {
    values.try_map(Ok).boxed_once()
}

fn infallible(values: Values) -> impl Flow<Item = Value, Error = Never> + Send + 'static {
    values.catch(async |fault, _| fault.see()).boxed_once()
}

fn build(pipe: &Pipe, place: &Place) -> Values {
    let (own, ledger) = (place.clone(), place.ledger.clone());
    let up = |upstream| build(upstream, place);
    let through = |step: &Step| {
        let (step, place) = (step.clone(), place.clone());
        move |value: Value| run(&step, &place).map_ok(|()| value)
    };
    match &**pipe {
        Stage::Iter { values } => fallible(flow::iter(0..*values).map(move |_| ledger.value())),
        Stage::Block { values, before_each } => {
            let (values, step) = (*values, before_each.clone());
            let block = flow::flow(async move |out| -> Ending {
                let _occupant = own.occupy();
                for _ in 0..values {
                    run(&step, &own).await?;
                    out.emit(ledger.value()).await;
                }
                Ok(())
            });
            block.boxed_once()
        }
        Stage::ChannelFlow { values, producers } => {
            let (values, producers) = (*values, producers.clone());
            fallible(flow::channel_flow(move |out| {
                scope(async move |s| {
                    for threads in producers {
                        let (out, ledger, occupant) = (out.clone(), ledger.clone(), own.occupy());
                        s.with(own.dispatcher(threads)).launch(async move {
                            let _occupant = occupant;
                            for _ in 0..values {
                                out.send(ledger.value()).await;
                            }
                        });
                    }
                })
            }))
        }
        Stage::Map(upstream, step) => up(upstream).try_map_async(through(step)).boxed_once(),
        Stage::MapConcurrent(upstream, step) => {
            up(upstream).try_map_concurrent(2, through(step)).boxed_once()
        }
        Stage::MapUnordered(upstream, step) => {
            up(upstream).try_map_unordered(3, through(step)).boxed_once()
        }
        Stage::Buffer { upstream, capacity } => up(upstream).buffer(*capacity).boxed_once(),
        Stage::Conflate(upstream) => up(upstream).conflate().boxed_once(),
        Stage::FlowOn(upstream, threads) => {
            up(upstream).flow_on(place.dispatcher(*threads)).boxed_once()
        }
        Stage::Take { upstream, values } => up(upstream).take(*values).boxed_once(),
        Stage::Catch(upstream) => fallible(infallible(up(upstream))),
        Stage::OnCompletion(upstream, step) => {
            let (inside, step) = (place.inner(), step.clone());
            // A flow that is never collected owes nothing.
            let due = Arc::new(OnceLock::<Due>::new());
            let (armed, occupant) = (due.clone(), place.occupy());
            build(upstream, &inside)
                .on_start(async move |_| drop(armed.set(ledger.expect("a flow's cleanup began"))))
                .on_completion(move |_| {
                    due.get().inspect(|due| due.happen());
                    clean_up(&step, inside, &own, None).inspect(|_| drop(occupant))
                })
                .boxed_once()
        }
        Stage::Debounce(upstream) => up(upstream).debounce(ms(1)).boxed_once(),
        Stage::Batch(upstream) => up(upstream).batch(2, ms(1)).flat_map(flow::iter).boxed_once(),
        Stage::Pair(pairing, left, right) => pair(*pairing, up(left), right.clone(), own),
    }
}

fn pair(pairing: Pairing, left: Values, right: Pipe, place: Place) -> Values {
    let right = move || build(&right, &place);
    match pairing {
        Pairing::Chain => left.chain(right()).boxed_once(),
        Pairing::Merge => left.merge(right()).boxed_once(),
        Pairing::Zip => left.zip(right()).map(|(value, _)| value).boxed_once(),
        Pairing::Combine => left.combine(right()).map(|(value, _)| value).boxed_once(),
        Pairing::FlatMap => left.flat_map(move |_| right()).boxed_once(),
        Pairing::FlatMapMerge => left.flat_map_merge(2, move |_| right()).boxed_once(),
        Pairing::FlatMapLatest => left.flat_map_latest(move |_| right()).boxed_once(),
    }
}

fn check_length(place: &Place, got: usize, expected: Option<usize>) {
    let is_right = expected.is_none_or(|expected| got == expected);
    place.ledger.check(is_right, || format!("a flow gave {got} values, and not {expected:?}"));
}

pub(crate) async fn collect(pipe: &Pipe, terminal: &Terminal, place: &Place) -> Ending {
    let values = build(pipe, place);
    match terminal {
        Terminal::ForEach(step) => {
            let count = values.try_map_async(|_| run(step, place)).count().boxed().await?;
            check_length(place, count, pipe.length());
            Ok(())
        }
        Terminal::ForEachLatest(step) => values.for_each_latest(|_| run(step, place)).boxed().await,
        Terminal::First => values.first().boxed().await.map(drop),
        Terminal::Cursor { values: wanted, after_each } => {
            let read = values.with_cursor(async |cursor| {
                for _ in 0..*wanted {
                    let _held = cursor.next().await;
                    or_panic(run(after_each, place).await);
                }
            });
            read.boxed().await
        }
    }
}

pub(crate) async fn share(
    pipe: &Pipe,
    sharing: Sharing,
    subscribers: &[Subscriber],
    place: &Place,
) -> Ending {
    let values = build(pipe, &place.sheltered());
    // It outlives the scope, so that a failure does not look like the end to a subscriber.
    let mut kept = None;
    try_scope(async |s| {
        let attend = |subscribe: &dyn Fn() -> Subscription<Value>, length: Option<usize>| {
            for subscriber in subscribers {
                let (step, place) = (subscriber.after_each.clone(), place.sheltered());
                let expected = length.map(|length| length.min(subscriber.values));
                let wanted = subscribe().take(subscriber.values);
                s.with(place.dispatcher(subscriber.threads)).launch(async move {
                    let count = wanted.try_map_async(|_| run(&step, &place)).count().await?;
                    check_length(&place, count, expected);
                    Ok(())
                });
            }
        };
        match sharing {
            Sharing::Emit { buffer } => {
                let hub = kept.insert(MutableSharedFlow::new(buffer));
                attend(&|| hub.subscribe(), pipe.length());
                s.launch(emit_all(values, hub.clone()));
            }
            Sharing::Eagerly => {
                let shared = infallible(values).share_in(&s, Eagerly, 1);
                attend(&|| shared.subscribe(), None);
            }
            Sharing::Lazily => {
                let shared = infallible(values).share_in(&s, Lazily, 0);
                attend(&|| shared.subscribe(), None);
            }
            Sharing::State => {
                let state = infallible(values).state_in(&s, Eagerly, place.ledger.value());
                attend(&|| state.subscribe(), None);
            }
        }
        Ok(())
    })
    .await
}

async fn emit_all(values: Values, hub: MutableSharedFlow<Value>) -> Ending {
    values.for_each_async(|value| hub.emit(value)).await?;
    hub.close();
    Ok(())
}
