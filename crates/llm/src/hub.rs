//! Downloads from the Hugging Face Hub into its standard cache, which other tools share.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, os};

use seamweld::graph::{self, ErrorKind};
use seamweld::{Error, Result};
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

/// How far a download has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The file's name.
    pub file: &'a str,
    /// The bytes that have arrived.
    pub done: u64,
    /// Its size, or 0 if that is not known.
    pub total: u64,
}

/// One commit of one model.
pub(crate) struct Hub<'a> {
    name: &'a str,
    /// `models--OWNER--NAME` in the cache.
    entry: PathBuf,
    commit: String,
    /// Without one, the cache is all there is.
    agent: Option<Agent>,
    progress: &'a dyn Fn(Progress) -> Result<()>,
}

impl<'a> Hub<'a> {
    pub fn open(
        name: &'a str,
        revision: &str,
        progress: &'a dyn Fn(Progress) -> Result<()>,
    ) -> Result<Self> {
        if name.split('/').count() > 2 || !name.split('/').all(is_plain) {
            return Err(failure(
                io::ErrorKind::NotFound,
                format!("'{name}' is neither a folder nor a name on the hub"),
            ));
        }
        if !revision.split('/').all(is_plain) {
            return Err(Error::invalid(format!("'{revision}' is not the name of a revision")));
        }
        let entry = cache().join(format!("models--{}", name.replace('/', "--")));
        let is_offline = variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
        let mut hub = Self {
            name,
            entry,
            commit: revision.into(),
            agent: (!is_offline).then(agent),
            progress,
        };
        if !is_commit(revision) {
            hub.resolve(revision)?;
        }
        Ok(hub)
    }

    pub fn snapshot(&self) -> PathBuf {
        self.entry.join("snapshots").join(&self.commit)
    }

    /// Finds the commit of a branch or a tag. If the hub cannot be reached, the last known one serves.
    fn resolve(&mut self, revision: &str) -> Result<()> {
        let reference = self.entry.join("refs").join(revision);
        let problem = match self.agent.as_ref().map(|agent| self.ask(agent, crate::source::CONFIG))
        {
            Some(Ok(answer)) if !answer.status().is_server_error() => {
                let commit = header(&answer, "x-repo-commit").filter(|commit| is_commit(commit));
                self.commit = commit
                    .ok_or_else(|| self.refusal(crate::source::CONFIG, answer.status()))?
                    .into();
                return write_small(&reference, &self.commit);
            }
            Some(Ok(answer)) => format!("the hub answers {}", answer.status()),
            Some(Err(error)) => error.to_string(),
            None => "HF_HUB_OFFLINE is set".into(),
        };
        let known = fs::read_to_string(reference).ok().filter(|commit| is_commit(commit.trim()));
        let absent = || {
            failure(
                io::ErrorKind::NotFound,
                format!(
                    "'{}' is no folder, its revision '{revision}' is not in the cache, and {problem}",
                    self.name
                ),
            )
        };
        (self.commit, self.agent) = (known.ok_or_else(absent)?.trim().into(), None);
        Ok(())
    }

    /// Puts a file into the snapshot. Returns whether the model has it.
    pub fn fetch(&self, file: &str) -> Result<bool> {
        let (link, absent) = (
            self.snapshot().join(file),
            self.entry.join(".no_exist").join(&self.commit).join(file),
        );
        let Some(agent) = self.agent.as_ref().filter(|_| !link.exists() && !absent.exists()) else {
            return Ok(link.exists());
        };
        let answer = self.ask(agent, file)?;
        match answer.status() {
            StatusCode::NOT_FOUND if header(&answer, "x-error-code") == Some("EntryNotFound") => {
                return write_small(&absent, "").map(|()| false);
            }
            StatusCode::NOT_FOUND => return Ok(false),
            status if status.is_client_error() || status.is_server_error() => {
                return Err(self.refusal(file, status));
            }
            _ => {}
        }
        let tag = header(&answer, "x-linked-etag").or(header(&answer, "etag"));
        let tag = tag
            .map(|tag| tag.trim_start_matches("W/").trim_matches('"'))
            .filter(|tag| is_plain(tag));
        let tag =
            tag.ok_or_else(|| Error::invalid(format!("the hub gives {file} no usable ETag")))?;
        let blob = self.entry.join("blobs").join(tag);
        self.download(agent, file, &blob)?;
        let linked = create_parent(&link)
            .and_then(|()| os::unix::fs::symlink(Path::new("../../blobs").join(tag), &link));
        linked
            .or_else(|cause| if link.exists() { Ok(()) } else { Err(unwritable(&link, cause)) })
            .map(|()| true)
    }

    /// The blob gets its name only when it is whole. What an interrupted run leaves is continued by the next.
    fn download(&self, agent: &Agent, file: &str, blob: &Path) -> Result<()> {
        let partial = blob.with_added_extension("partial");
        let open = || {
            create_parent(blob)
                .and_then(|()| File::options().append(true).create(true).open(&partial))
        };
        if blob.exists() {
            return Ok(());
        }
        let mut output = open()
            .and_then(|file| file.lock().map(|()| file))
            .map_err(|cause| unwritable(&partial, cause))?;
        if blob.exists() {
            return Ok(());
        }
        let mut done = output.metadata().map_or(0, |metadata| metadata.len());
        let request =
            authorized(agent.get(self.url(file))).header("range", format!("bytes={done}-"));
        let mut answer = request.call().map_err(unreachable)?;
        if answer.status() != StatusCode::PARTIAL_CONTENT {
            done = output.set_len(0).map(|()| 0).map_err(|cause| unwritable(&partial, cause))?;
            if !answer.status().is_success() {
                return Err(self.refusal(file, answer.status()));
            }
        }
        let total = answer.body().content_length().map_or(0, |rest| done + rest);
        let (mut body, mut piece) = (answer.body_mut().as_reader(), vec![0; 1 << 18]);
        loop {
            let broken = |cause: io::Error| {
                failure(cause.kind(), format!("the download of {file} broke off: {cause}"))
            };
            let count = body.read(&mut piece).map_err(broken)?;
            if count == 0 {
                return output
                    .sync_all()
                    .and_then(|()| fs::rename(&partial, blob))
                    .map_err(|cause| unwritable(blob, cause));
            }
            output.write_all(&piece[..count]).map_err(|cause| unwritable(&partial, cause))?;
            done += count as u64;
            (self.progress)(Progress { file, done, total })?;
        }
    }

    /// The headers of a file. A large one is elsewhere, and only the redirection carries them.
    fn ask(&self, agent: &Agent, file: &str) -> Result<Response<Body>> {
        let head = |url: &str| {
            authorized(agent.head(url))
                .config()
                .max_redirects(0)
                .build()
                .call()
                .map_err(unreachable)
        };
        let answer = head(&self.url(file))?;
        match header(&answer, "location").filter(|location| location.starts_with('/')) {
            Some(location) if header(&answer, "x-linked-etag").is_none() => {
                head(&(endpoint() + location))
            }
            _ => Ok(answer),
        }
    }

    fn url(&self, file: &str) -> String {
        format!("{}/{}/resolve/{}/{file}", endpoint(), self.name, self.commit.replace('/', "%2F"))
    }

    fn refusal(&self, file: &str, status: StatusCode) -> Error {
        let hint = "check the name and the revision, and set HF_TOKEN for a gated model";
        failure(
            io::ErrorKind::NotFound,
            format!("the hub answers {status} for {file} of '{}': {hint}", self.name),
        )
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the transfers use it and it builds quickly"
)]
fn agent() -> Agent {
    let patience = Some(Duration::from_secs(30));
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let tls = tls
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .build();
    let config = Agent::config_builder().http_status_as_error(false).tls_config(tls);
    config.timeout_connect(Some(Duration::from_secs(10))).timeout_per_read(patience).build().into()
}

/// The token goes to the endpoint alone: redirections drop it.
fn authorized<Kind>(request: ureq::RequestBuilder<Kind>) -> ureq::RequestBuilder<Kind> {
    let saved = || {
        fs::read_to_string(variable("HF_TOKEN_PATH").map_or(home().join("token"), PathBuf::from))
            .ok()
    };
    match variable("HF_TOKEN").or_else(saved) {
        Some(token) => request.header("authorization", format!("Bearer {}", token.trim())),
        None => request,
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn endpoint() -> String {
    variable("HF_ENDPOINT")
        .map_or("https://huggingface.co".into(), |url| url.trim_end_matches('/').into())
}

fn home() -> PathBuf {
    let caches = || {
        variable("XDG_CACHE_HOME")
            .map_or(env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from)
    };
    variable("HF_HOME").map_or_else(|| caches().join("huggingface"), PathBuf::from)
}

fn cache() -> PathBuf {
    variable("HF_HUB_CACHE").map_or_else(|| home().join("hub"), PathBuf::from)
}

fn header<'a>(answer: &'a Response<Body>, name: &str) -> Option<&'a str> {
    answer.headers().get(name)?.to_str().ok()
}

/// Whether `part` is safe as one step of a path or a URL.
fn is_plain(part: &str) -> bool {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    !part.is_empty() && !part.starts_with('.') && part.chars().all(is_allowed)
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.chars().all(|digit| digit.is_ascii_hexdigit())
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Leaves a file alone if it has this text, so that a read-only cache serves too.
fn write_small(path: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    create_parent(path).map_err(|cause| unwritable(path, cause))?;
    seamweld::write_atomically(path, |file| file.write_all(text.as_bytes()))
}

fn failure(kind: io::ErrorKind, message: String) -> Error {
    graph::Error::new(ErrorKind::Io(kind), message).into()
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    failure(cause.kind(), format!("cannot write {}: {cause}", path.display()))
}

fn unreachable(cause: ureq::Error) -> Error {
    failure(io::ErrorKind::NetworkUnreachable, format!("{} cannot be reached: {cause}", endpoint()))
}
