//! Flows over state that is not `Send`, as in an app's view model.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use coscope::flow::{
    self, Flow, Lazily, LocalBoxFlow, MutableStateFlow, StateFlow, WhileSubscribed,
};
use coscope::{OwnedScope, delay, join, scope};

use crate::fixtures::{after, describe, trace};
use crate::support::{Log, ms};

#[derive(Clone, Debug, PartialEq)]
enum Screen {
    Loading,
    Found(Rc<[&'static str]>),
    Offline,
}

struct Repository {
    words: RefCell<Vec<&'static str>>,
    is_down: Cell<bool>,
    log: Log,
}

impl Repository {
    async fn search(
        self: Rc<Self>,
        (text, limit, reverses): (&str, usize, bool),
    ) -> Result<Screen, ()> {
        self.log.push(format!("search {text}"));
        delay(ms(100)).await;
        let mut found = self.words.borrow().clone();
        found.retain(|word| word.starts_with(text));
        if reverses {
            found.reverse();
        }
        found.truncate(limit);
        if self.is_down.get() { Err(()) } else { Ok(Screen::Found(found.into())) }
    }
}

struct ViewModel {
    query: MutableStateFlow<&'static str>,
    reverses: MutableStateFlow<bool>,
    screen: StateFlow<Screen>,
    scope: OwnedScope,
}

impl ViewModel {
    fn new(repository: Rc<Repository>) -> Self {
        let (query, reverses) = (MutableStateFlow::new(""), MutableStateFlow::new(false));
        let (scope, closing) = (OwnedScope::new(), repository.clone());
        let screen =
            flow::combine((query.as_flow().debounce(ms(50)), flow::iter([2]), reverses.as_flow()))
                .try_map_latest(move |request| repository.clone().search(request))
                .retry_when_async(async |(), _, out| {
                    out.emit(Screen::Offline).await;
                    after(500, Ok(())).await
                })
                .catch(async |(), _| {})
                .on_completion_local(async move |_| after(5, &closing).await.log.push("closed"))
                .state_in_local(&scope, WhileSubscribed::new(ms(1000)), Screen::Loading);
        Self { query, reverses, screen, scope }
    }
}

#[coscope::test]
async fn a_view_model_keeps_its_state_in_an_rc() {
    let (log, words) = (Log::new(), RefCell::new(vec!["cab", "cat", "cod", "dog"]));
    let repository = Rc::new(Repository { words, is_down: Cell::new(false), log: log.clone() });
    let model = ViewModel::new(repository.clone());
    let user = async {
        model.query.set("c");
        after(200, &model).await.reverses.set(true);
        after(200, &repository).await.is_down.set(true);
        model.query.set("d");
        after(200, &repository).await.is_down.set(false);
    };
    let (shown, ()) = join((trace(model.screen.as_flow().take(5), 0), user)).await;
    assert_eq!(
        shown,
        "Loading@0 Found([cab,cat])@150 Found([cod,cat])@300 Offline@550 Found([dog])@1200 end@1200"
    );
    delay(ms(2000)).await;
    assert_eq!(log.timed()[3..], ["search d@1100", "closed@2205"]);
    model.scope.cancel();
    model.scope.join().await;
    assert_eq!(Rc::strong_count(&repository), 1);
}

#[coscope::test]
async fn local_flows_are_boxed_shared_and_launched() {
    let seen = Rc::new(RefCell::new(Vec::new()));
    let numbers: LocalBoxFlow<'_, Rc<u8>> = flow::iter([1, 2].map(Rc::new)).boxed_local();
    scope(async |s| {
        let shared = numbers.clone().chain(numbers).share_in_local(&s, Lazily, 0);
        for seen in [seen.clone(), seen.clone()] {
            let noted = shared.subscribe().on_each(move |n| seen.borrow_mut().push(**n));
            noted.boxed_once_local().launch_in_local(&s);
        }
    })
    .await;
    assert_eq!(*seen.borrow(), [1, 2, 1, 2, 1, 2, 1, 2]);
}

#[coscope::test]
async fn local_cleanup_survives_a_foreign_drop() {
    let ending = Rc::new(RefCell::new(String::new()));
    let told = ending.clone();
    let guarded = flow::from_async(|| delay(ms(99))).on_completion_local(async move |outcome| {
        *after(5, &told).await.borrow_mut() = describe(&outcome)
    });
    scope(async |_| {
        drop(futures_util::future::select(Box::pin(guarded.count()), Box::pin(delay(ms(1)))).await)
    })
    .await;
    assert_eq!(*ending.borrow(), "OwnerDropped");
}
