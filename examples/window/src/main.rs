//! A window that loads in the background and draws its progress. Closing it cancels the load, and
//! the program exits once the load has cleaned up.

use std::cell::RefCell;
use std::error::Error;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::thread::sleep;
use std::time::Duration;

use coscope::{Dispatcher, Job, MainLoop, OwnedScope, blocking, finally};
use softbuffer::{Context, Surface};
use winit::application::ApplicationHandler;
use winit::dpi::LogicalSize;
use winit::event::WindowEvent;
use winit::event_loop::{ActiveEventLoop, EventLoop, EventLoopProxy};
use winit::window::{Window, WindowId};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;
type Rows = Rc<RefCell<Vec<String>>>;

const ROWS: usize = 200;
const FILLED: u32 = 0x2e8b57;
const EMPTY: u32 = 0xdddddd;

/// Runs on the UI thread, so it needs no locks. Only the `blocking` calls run on `io`.
async fn load(rows: Rows, window: Rc<Window>) {
    let read_rows = async {
        println!("loading");
        for index in 0..ROWS {
            let row = blocking(move || read_row(index)).await;
            rows.borrow_mut().push(row);
            window.request_redraw();
        }
        println!("loaded");
    };
    finally(read_rows, async { blocking(disconnect).await }).await;
}

// These two stand for a slow, blocking database client.
fn read_row(index: usize) -> String {
    sleep(Duration::from_millis(50));
    format!("row {index}")
}

fn disconnect() {
    sleep(Duration::from_millis(300));
    println!("disconnected");
}

struct Screen {
    surface: Surface<Rc<Window>, Rc<Window>>,
    rows: Rows,
    loading: Job,
}

impl Screen {
    fn open(event_loop: &ActiveEventLoop, scope: &OwnedScope) -> Result<Self> {
        let attributes = Window::default_attributes().with_title("Loading");
        let attributes = attributes.with_inner_size(LogicalSize::new(400, 40));
        let window = Rc::new(event_loop.create_window(attributes)?);
        let surface = Surface::new(&Context::new(window.clone())?, window.clone())?;
        let rows = Rows::default();
        Ok(Self { surface, loading: scope.launch_local(load(rows.clone(), window)), rows })
    }

    fn draw(&mut self) -> Result {
        let size = self.surface.window().inner_size();
        let Some((width, height)) = NonZeroU32::new(size.width).zip(NonZeroU32::new(size.height))
        else {
            return Ok(());
        };
        self.surface.resize(width, height)?;
        let width = size.width as usize;
        let filled = width * self.rows.borrow().len() / ROWS;
        let mut pixels = self.surface.buffer_mut()?;
        for line in pixels.chunks_mut(width) {
            line[..filled].fill(FILLED);
            line[filled..].fill(EMPTY);
        }
        Ok(pixels.present()?)
    }
}

enum Message {
    RunCoroutines,
    Exit,
}

struct App {
    scope: OwnedScope,
    main_loop: MainLoop,
    proxy: EventLoopProxy<Message>,
    screen: Option<Screen>,
}

impl ApplicationHandler<Message> for App {
    fn resumed(&mut self, event_loop: &ActiveEventLoop) {
        let open = || Screen::open(event_loop, &self.scope).expect("cannot open the window");
        self.screen.get_or_insert_with(open);
    }

    fn user_event(&mut self, event_loop: &ActiveEventLoop, message: Message) {
        match message {
            Message::RunCoroutines => self.main_loop.run_pending(),
            Message::Exit => event_loop.exit(),
        }
    }

    fn window_event(&mut self, _: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        let Some(screen) = &mut self.screen else { return };
        match event {
            WindowEvent::RedrawRequested => screen.draw().expect("cannot draw"),
            // The loop keeps running, and the window responsive, until the cleanup has ended.
            WindowEvent::CloseRequested => {
                println!("closing");
                self.scope.cancel();
                let proxy = self.proxy.clone();
                screen.loading.on_completion(move |_| _ = proxy.send_event(Message::Exit));
            }
            _ => {}
        }
    }
}

fn main() -> Result {
    let event_loop = EventLoop::with_user_event().build()?;
    let (proxy, waker) = (event_loop.create_proxy(), event_loop.create_proxy());
    let main_loop = MainLoop::install(move || _ = waker.send_event(Message::RunCoroutines))?;
    let scope = OwnedScope::with_context(Dispatcher::main());
    let mut app = App { scope, main_loop, proxy, screen: None };
    event_loop.run_app(&mut app)?;
    println!("exited");
    Ok(())
}
