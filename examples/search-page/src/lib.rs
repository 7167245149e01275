//! Search as you type, in a browser: wait for a pause, abort a request that is out of date, and retry one
//! that fails. `docs/browser.md` says how to build and serve it.

use std::time::Duration;

use coscope::flow::{Flow, MutableStateFlow};
use coscope::retry::Backoff;
use coscope::with_timeout;
use js_sys::{Error, encode_uri_component};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{AbortController, Element, HtmlInputElement, RequestInit, Response};

const PAUSE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(3);

/// Runs the search box for as long as the page lives.
#[wasm_bindgen]
pub async fn run(input: HtmlInputElement, status: Element, list: Element) -> Result<(), JsValue> {
    let query = MutableStateFlow::new(input.value());
    let (typed, field) = (query.clone(), input.clone());
    let on_input = Closure::<dyn Fn()>::new(move || typed.set(field.value()));
    input.set_oninput(Some(on_input.as_ref().unchecked_ref()));

    let retries = Backoff::exponential(2, Duration::from_millis(100));
    let searches = query.subscribe().debounce(PAUSE).map_latest(async |text| {
        let text = text.trim();
        if text.is_empty() {
            return (String::new(), String::new());
        }
        status.set_text_content(Some("Searching…"));
        // Handled in here, a failure ends one search and not the search box.
        match retries.retry(|| search(text)).await {
            Ok(found) => (format!("{} found for “{text}”", found.lines().count()), found),
            Err(error) => (format!("The search failed: {}", error.message()), String::new()),
        }
    });
    let shown = searches.try_map(|(summary, found)| {
        status.set_text_content(Some(&summary));
        show(&list, &found)
    });
    shown.for_each(drop).await
}

/// Gives a match on each line.
async fn search(text: &str) -> Result<String, Error> {
    let url = format!("search?q={}", encode_uri_component(text));
    let answer = with_timeout(PATIENCE, fetch(&url)).await;
    Ok(answer.map_err(|_| Error::new("no answer"))??)
}

async fn fetch(url: &str) -> Result<String, JsValue> {
    /// A promise goes on when its future is dropped, so this is what ends the request of a cancelled search.
    struct AbortOnDrop(AbortController);

    impl Drop for AbortOnDrop {
        fn drop(&mut self) {
            self.0.abort();
        }
    }

    let (request, options) = (AbortOnDrop(AbortController::new()?), RequestInit::new());
    options.set_signal(Some(&request.0.signal()));
    let sent = web_sys::window().unwrap_throw().fetch_with_str_and_init(url, &options);
    let response: Response = JsFuture::from(sent).await?.dyn_into()?;
    if !response.ok() {
        return Err(Error::new(&format!("status {}", response.status())).into());
    }
    Ok(JsFuture::from(response.text()?).await?.as_string().unwrap_or_default())
}

fn show(list: &Element, found: &str) -> Result<(), JsValue> {
    list.set_text_content(None);
    for line in found.lines() {
        let item = list.owner_document().unwrap_throw().create_element("li")?;
        item.set_text_content(Some(line));
        list.append_child(&item)?;
    }
    Ok(())
}
