//! Combining and inheriting context.

use std::cell::Cell;

use coscope::{
    Context, Dispatcher, Job, Name, ThreadBound, await_all, blocking, delay, run_blocking, scope,
    with_context, with_dispatcher,
};
use futures_util::FutureExt;

use crate::support::work::{after, each_kind, fail_after};
use crate::support::{Log, ms, panic_message, within_time_limit};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Request(u32);

/// The current name and request.
async fn seen() -> String {
    let context = Context::current();
    let name = context.get().map_or("none", Name::as_str);
    format!("{name} {}", context.get().map_or(0, |request: &Request| request.0))
}

#[test]
fn the_right_side_wins_for_each_type() {
    let left = Name::new("left") + Dispatcher::io() + Context::of(Request(1)) + Context::of(1_u8);
    let sum = left.clone() + (Name::new("right") + Context::of(Request(2)));
    assert_eq!((sum.get(), sum.get()), (Some(&Name::new("right")), Some(&Request(2))));
    assert_eq!((sum.get(), sum.get()), (Some(&Dispatcher::io()), Some(&1_u8)));
    assert_eq!(left.get(), Some(&Request(1)));
    assert_eq!((left + Context::without::<Request>()).get::<Request>(), None);
}

#[test]
fn a_child_gets_its_scopes_context_and_then_its_own() {
    each_kind(&["outer 1@0", "own 1@0", "outer 0@0", "none 0@0"], async |kind, _, log| {
        let family = scope(async |s| {
            for own in [Context::new(), Name::new("own").into(), Context::without::<Request>()] {
                let grandchild = scope(move |s| kind.spawn(&s, seen()));
                log.push(kind.spawn(&s.with(own), grandchild).await);
            }
        });
        with_context(Name::new("outer") + Context::of(Request(1)), family).await;
        log.push(seen().await);
    });
}

#[coscope::test]
async fn the_old_name_is_back_after_a_value_an_error_or_a_panic() {
    let inner = || Name::new("inner");
    let outer = async {
        assert_eq!(with_context(inner(), seen()).await, "inner 0");
        assert_eq!(with_context(inner(), fail_after(10, "broken")).await, Err("broken"));
        assert_eq!(panic_message(with_context(inner(), async { panic!("bug") })).await, "bug");
        seen().await
    };
    assert_eq!(with_context(Name::new("outer"), outer).await, "outer 0");
}

#[coscope::test]
async fn queued_work_cuts_in_only_when_the_dispatcher_changes() {
    let log = Log::new();
    let on_cpu = scope({
        let log = log.clone();
        async move |s| {
            s.launch(log.after(0, "queued"));
            with_context(Name::new("block"), log.after(0, "named")).await;
            with_dispatcher(Dispatcher::cpu(), log.after(0, "stayed")).await;
            with_dispatcher(Dispatcher::io(), log.after(0, "moved")).await;
        }
    });
    scope(|s| s.spawn(on_cpu)).await;
    assert_eq!(log.texts(), ["named", "stayed", "queued", "moved"]);
}

#[coscope::test]
async fn a_block_keeps_its_job_and_context_on_another_dispatcher() {
    let block = with_dispatcher(Dispatcher::io(), seen().map(|seen| (seen, Job::current())));
    let inside = with_context(Name::new("caller") + Context::of(Request(3)), block).await;
    assert_eq!(inside, ("caller 3".into(), Job::current()));
}

#[coscope::test]
async fn work_that_borrows_cannot_be_given_another_dispatcher() {
    let block = panic_message(with_context(Dispatcher::io(), async {})).await;
    assert!(block.ends_with("use `with_dispatcher`"), "{block}");
    let child = scope(async |s| s.with(Dispatcher::io()).launch_borrowed(async {}));
    let child = panic_message(child).await;
    assert!(child.ends_with("`with_dispatcher` inside the child"), "{child}");
}

thread_local!(static TAG: Cell<u32> = const { Cell::new(0) });

/// Mirrored in `TAG`. A child's is ten times its parent's, plus any that its launch gives.
struct Tag(u32);

impl ThreadBound for Tag {
    type Saved = u32;

    fn install(&self) -> u32 {
        TAG.replace(self.0)
    }

    fn restore(&self, saved: u32) {
        TAG.set(saved);
    }

    fn for_child(&self, given: Option<&Self>) -> Option<Self> {
        Some(Self(self.0 * 10 + given.map_or(0, |tag| tag.0)))
    }
}

fn tag(value: u32) -> Context {
    Context::thread_bound(Tag(value))
}

#[test]
fn a_bound_value_is_installed_only_while_its_coroutine_runs() {
    each_kind(&[], async |kind, s, _| {
        let tagged = [1, 2].map(|value| {
            kind.spawn(&s.with(tag(value)), async {
                let first = TAG.replace(99);
                delay(ms(10)).await;
                [first, TAG.get()]
            })
        });
        assert_eq!(after(5, &TAG).await.get(), 0);
        assert_eq!(await_all(tagged).await, [[1, 1], [2, 2]]);
        assert_eq!(TAG.get(), 0);
    });
}

#[test]
fn a_bound_value_follows_a_block_to_another_thread() {
    let seen = within_time_limit(|| {
        run_blocking(async {
            let block = with_dispatcher(Dispatcher::io(), delay(ms(1)).map(|()| TAG.get()));
            [with_context(tag(7), block).await, blocking(|| TAG.get()).await]
        })
    });
    assert_eq!(seen, [7, 0]);
}

#[test]
fn a_bound_value_is_copied_or_merged_for_each_child() {
    each_kind(&[], async |kind, _, _| {
        let family = scope(async |s| {
            let copied = kind.spawn(&s, async { TAG.get() });
            let merged = kind.spawn(&s.with(tag(2)), async { TAG.get() });
            [copied.await, merged.await, TAG.get()]
        });
        assert_eq!(with_context(tag(1), family).await, [10, 12, 1]);
    });
}

#[coscope::test]
async fn bound_values_are_restored_in_reverse_order() {
    struct Traced<const N: u8>(Log);

    impl<const N: u8> ThreadBound for Traced<N> {
        type Saved = ();

        fn install(&self) {
            self.0.push(format!("+{N}"));
        }

        fn restore(&self, (): ()) {
            self.0.push(format!("-{N}"));
        }
    }

    let log = Log::new();
    let both = Context::thread_bound(Traced::<1>(log.clone()))
        + Context::thread_bound(Traced::<2>(log.clone()));
    with_context(both, log.after(10, "body")).await;
    // Two polls, and then the drop of the finished block.
    assert_eq!(log.texts().join(" "), "+1 +2 -2 -1 +1 +2 body -2 -1 +1 +2 -2 -1");
}
