//! Steps that outlive the blocks which poll them.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use coscope::select::{Selected, select};
use coscope::{Dispatcher, finally, race, resumable, scope, with_dispatcher, with_timeout};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use crate::place::Place;
use crate::program::{GiveUpBy, Lending, Step, Threads};
use crate::steps::{Ending, catch, give_up_after, run, yields};
use crate::support::ms;

/// It is not an `async fn`, which would hide that `work` is borrowed.
macro_rules! try_briefly {
    ($gives_up:expr, $patience:expr, $work:expr) => {
        match $gives_up {
            GiveUpBy::Race => race(($work.map(Some), yields($patience).map(|()| None))).await,
            GiveUpBy::Select => match select((yields($patience), $work)).await {
                Selected::First(()) => None,
                Selected::Second(ending) => Some(ending),
            },
            GiveUpBy::Timeout => with_timeout(ms($patience.into()), $work).await.ok(),
            GiveUpBy::Drop => give_up_after($patience, $work).await,
        }
    };
}

/// Cancelled code enters no block. So if the cancellation comes between two loans, nothing polls the step
/// again, and it is dropped like any holder that is not being polled.
struct Lender<'a> {
    is_lending: AtomicBool,
    place: &'a Place,
}

impl Drop for Lender<'_> {
    fn drop(&mut self) {
        if !self.is_lending.load(SeqCst) {
            self.place.note_foreign_drop();
        }
    }
}

pub(crate) async fn lend(
    lending: Lending,
    gives_up: GiveUpBy,
    step: &Step,
    place: &Place,
) -> Ending {
    // An ending that comes while the caller is being cancelled would be lost with it.
    let mut running = catch(run(step, place), place).boxed();
    macro_rules! again_and_again {
        ($work:expr) => {{
            for patience in [1, 0, 1] {
                if try_briefly!(gives_up, patience, $work).is_some() {
                    return Ok(());
                }
            }
            $work.await;
        }};
    }
    match lending {
        Lending::Directly => again_and_again!(running.as_mut()),
        Lending::InSet => {
            let mut set = FuturesUnordered::from_iter([running]);
            again_and_again!(set.next());
        }
        Lending::Resumable => {
            let mut kept = pin!(resumable(running));
            let lender = Lender { is_lending: AtomicBool::new(false), place };
            again_and_again!({
                lender.is_lending.store(false, SeqCst);
                async {
                    lender.is_lending.store(true, SeqCst);
                    kept.as_mut().await
                }
            });
        }
    }
    Ok(())
}

/// If the parent is cancelled, the last handle drops the step, which is a foreign drop. The `finally` waits
/// for what that leaves. A timeout would not, if it had nothing else to wait for when the cancellation came.
pub(crate) async fn share(awaiters: &[(Threads, u8)], step: &Step, place: &Place) -> Ending {
    place.note_foreign_drop();
    finally(await_shared(awaiters, step, place), async {}).await
}

async fn await_shared(awaiters: &[(Threads, u8)], step: &Step, place: &Place) -> Ending {
    let has_ended = Arc::new(AtomicBool::new(false));
    let (running, own, ends) = (run(step, place), place.clone(), has_ended.clone());
    let shared = resumable(async move {
        catch(running, &own).await;
        ends.store(true, SeqCst);
    })
    .shared();
    scope(async |s| {
        for &(threads, patience) in awaiters {
            let job = s.with(place.dispatcher(threads)).launch(shared.clone());
            s.launch(yields(patience).map(move |()| job.cancel()));
        }
    })
    .await;
    with_dispatcher(Dispatcher::cpu(), shared).await;
    place.ledger.check(has_ended.load(SeqCst), || "a shared step did not reach its end".into());
    Ok(())
}
