//! `sandboxctl image`. Files and registries are read here, with the user's own rights, and the engine gets a stream.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::args::{EngineChoice, ImageAction, Options};
use super::backend::Backend;
use super::connection::ControlConnection;
use super::event_loop::block_on;
use super::local::EngineLifetime;
use super::output::{note, print, printable, table};
use crate::error::{Context, Error, Result};
use crate::images::RemoteImage;
use crate::policy::ImageName;
use crate::protocol::{ControlReply, ControlRequest, ImageReply, ImageRequest, ImageSummary};

/// Between two updates of the line of progress.
const REDRAW_AFTER: Duration = Duration::from_millis(100);

pub fn main(choice: &EngineChoice, action: ImageAction) -> Result<u8> {
    let backend = &mut Backend::choose(choice, &Options::default(), EngineLifetime::Brief)?;
    let added = match action {
        ImageAction::List { json } => return list(backend, json),
        ImageAction::Rm { name, force } => {
            return ask(backend, ImageRequest::Remove { name, force }).map(|_| 0);
        }
        ImageAction::Pull { reference } => {
            let pulled = block_on(pull(backend, reference.trim()))?;
            pulled.map_err(|error| failed(&format!("pull {reference}"), error))?
        }
        ImageAction::Import { file, name } => import(backend, &file, name)
            .map_err(|error| failed(&format!("import {}", file.display()), error))?,
    };
    print(format!("{}\n", added.name))
}

/// The cause may quote an archive or a registry.
fn failed(action: &str, cause: Error) -> Error {
    Error { message: printable(&format!("cannot {action}: {}", cause.message)), ..cause }
}

fn ask(backend: &mut Backend, request: ImageRequest) -> Result<ImageReply> {
    let mut connection = backend.open(ControlRequest::Images(request))?;
    receive(backend, &mut connection)
}

fn receive(backend: &mut Backend, connection: &mut ControlConnection) -> Result<ImageReply> {
    match connection.receive()? {
        Some(ControlReply::Images(reply)) => reply,
        _ => Err(backend.lost()),
    }
}

fn list(backend: &mut Backend, as_json: bool) -> Result<u8> {
    let ImageReply::Listed(images) = ask(backend, ImageRequest::List)? else { return Err(backend.lost()) };
    if as_json {
        return print(format!("{}\n", serde_json::json!(images)));
    }
    let rows = images.into_iter().map(|image| {
        vec![image.name.to_string(), ByteSize(image.bytes).to_string(), image.error.unwrap_or(image.added)]
    });
    let heading = ["NAME", "SIZE", "ADDED"].map(String::from).into();
    print(table([heading].into_iter().chain(rows).collect()))
}

async fn pull(backend: &mut Backend, reference: &str) -> Result<ImageSummary> {
    let name = reference.parse()?;
    // A caller who may not add images learns so before the registry is asked.
    let ImageReply::Listed(images) = ask(backend, ImageRequest::List)? else { return Err(backend.lost()) };
    let remote = RemoteImage::find(reference).await?;
    if let Some(same) =
        images.into_iter().find(|it| it.name == name && it.digest.as_ref() == Some(&remote.digest))
    {
        note("the image is up to date");
        return Ok(same);
    }
    let mut stream = ArchiveStream::open(backend, name, Some(remote.digest.clone()))?;
    let mut meter = ProgressLine::default();
    let sent = remote.save(&mut stream, |title, done, size| meter.show("fetching", title, done, size)).await;
    drop(meter);
    stream.finish(backend, sent)
}

fn import(backend: &mut Backend, path: &Path, name: ImageName) -> Result<ImageSummary> {
    let mut size = 0;
    let mut input: Box<dyn Read> = Box::new(io::stdin());
    if path != Path::new("-") {
        let file = File::open(path).cannot(|| "open it")?;
        size = file.metadata().map_or(0, |file| file.len());
        input = Box::new(file);
    }
    let mut stream = ArchiveStream::open(backend, name, None)?;
    let mut meter = ProgressLine::default();
    let mut buffer = vec![0; 64 << 10];
    let mut done = 0;
    let sent = loop {
        match input.read(&mut buffer).and_then(|count| stream.write_all(&buffer[..count]).map(|()| count)) {
            Ok(0) => break Ok(()),
            Ok(count) => done += count as u64,
            Err(error) => break Err(error),
        }
        meter.show("reading", "the archive", done, size);
    };
    drop(meter);
    stream.finish(backend, sent.cannot(|| "read it"))
}

/// The way to the engine's unpacker.
struct ArchiveStream {
    connection: ControlConnection,
    pipe: File,
    /// The unpacker has stopped reading, and the engine knows why.
    is_refused: bool,
}

impl ArchiveStream {
    fn open(backend: &mut Backend, name: ImageName, digest: Option<String>) -> Result<Self> {
        let mut connection = backend.open(ControlRequest::Images(ImageRequest::Import { name, digest }))?;
        receive(backend, &mut connection)?;
        let pipe = connection.fds.pop().ok_or_else(|| backend.lost())?;
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::empty())).cannot(|| "set up the pipe")?;
        Ok(Self { connection, pipe: pipe.into(), is_refused: false })
    }

    /// Waits for the engine even if not all was `sent`, so that it has cleared up by the time that we fail.
    fn finish(self, backend: &mut Backend, sent: Result<()>) -> Result<ImageSummary> {
        let Self { mut connection, pipe, is_refused } = self;
        drop(pipe);
        loop {
            match receive(backend, &mut connection) {
                Ok(ImageReply::Imported(image)) => return Ok(image),
                Ok(ImageReply::Activity(text)) => note(printable(&text)),
                Ok(_) => return Err(backend.lost()),
                Err(error) if is_refused => return Err(error),
                Err(error) => return sent.and(Err(error)),
            }
        }
    }
}

impl Write for ArchiveStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pipe
            .write(bytes)
            .inspect_err(|error| self.is_refused = error.kind() == io::ErrorKind::BrokenPipe)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A line on standard error for each step. On a terminal it also counts the step's bytes.
#[derive(Default)]
struct ProgressLine {
    title: String,
    /// When the count was last drawn, if it is on the screen.
    drawn: Option<Instant>,
}

impl ProgressLine {
    /// A `size` of 0 is unknown.
    fn show(&mut self, verb: &str, title: &str, done: u64, size: u64) {
        if self.title != title {
            self.erase();
            self.title = title.into();
            let size = if size == 0 { String::new() } else { format!(" ({})", ByteSize(size)) };
            note(format_args!("{verb} {title}{size}"));
        }
        if self.drawn.is_none_or(|drawn| drawn.elapsed() > REDRAW_AFTER) && io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\r\x1b[K  {}", ByteSize(done));
            self.drawn = Some(Instant::now());
        }
    }

    fn erase(&mut self) {
        if self.drawn.take().is_some() {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.erase();
    }
}
