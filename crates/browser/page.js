// Starts one test, and is what it can ask of the page. It also loads in a worker.

const load = () => import("/pkg/coscope_browser_tests.js");
const realTimeout = setTimeout.bind(globalThis);
const errors = [];
let timeouts = 0, end;

console.error = message => errors.push(message);
globalThis.setTimeout = (...call) => (timeouts++, realTimeout(...call));

export const after = millis => new Promise(resolve => realTimeout(resolve, millis));
export const complaints = () => errors.join("\n");
export const timeoutsSet = () => timeouts;
export const panicked = message => end(message);

// An export whose name is one word is a helper.
export const names = async () => Object.keys(await load()).filter(name => name.includes("_"));

// Gives "ok", or what went wrong. A panic traps, and the latest message is kept until that has happened.
export async function run(name) {
  const tests = await load();
  await tests.default();
  return new Promise(resolve => {
    let message;
    end = text => (message = text, realTimeout(() => resolve(message), 100));
    after(0).then(tests[name]).then(() => resolve(message ?? "ok"), error => resolve(message ?? String(error)));
  });
}

export async function jitterOfAnotherVisitor() {
  const other = await import("/pkg/coscope_browser_tests.js?another");
  await other.default();
  return other.jitter();
}

export function runInWorker(name) {
  const worker = new Worker("/page.js", { type: "module" });
  worker.postMessage(name);
  return new Promise(resolve => worker.onmessage = event => resolve(event.data));
}

if (!globalThis.document) onmessage = async event => postMessage(await run(event.data));

let awaited;

export function hasResponded() {
  if (!awaited) {
    awaited = new Set(["frames", "timer", "key"]);
    const paint = left => requestAnimationFrame(() => left ? paint(left - 1) : awaited.delete("frames"));
    paint(3);
    after(10).then(() => awaited.delete("timer"));
    addEventListener("keydown", event => event.isTrusted && awaited.delete("key"), { once: true });
  }
  if (awaited.size) return false;
  awaited = null;
  return true;
}

export function skipWaits() {
  const waiting = new Map(), ticks = new MessageChannel(), post = MessagePort.prototype.postMessage;
  let now = 0, ids = 0, unread = 0;

  // Microtasks end before a message arrives, so with none on its way, only a timeout can go on.
  ticks.port1.onmessage = () => {
    const [next] = [...waiting].sort(([, one], [, other]) => one.at - other.at);
    if (next && !unread) {
      waiting.delete(next[0]);
      now = next[1].at;
      next[1].callback();
    }
    post.call(ticks.port2, null);
  };
  post.call(ticks.port2, null);

  globalThis.MessageChannel = class extends MessageChannel {
    constructor() {
      super();
      this.port1.addEventListener("message", () => unread--);
      this.port2.postMessage = message => (unread++, post.call(this.port2, message));
    }
  };
  performance.now = () => now;
  globalThis.setTimeout = (callback, millis) => (waiting.set(++ids, { callback, at: now + millis }), ids);
  globalThis.clearTimeout = id => waiting.delete(id);
}
