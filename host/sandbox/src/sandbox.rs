//! Turns bytes into a plugin that is ready to instantiate.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::cache::Cache;
use crate::{Limits, LoadError, NativePlugin, Plugin, compiler, sha256_hex};

/// The resolution of the wall-clock backstop.
pub(crate) const TICK: Duration = Duration::from_millis(50);

const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

pub struct Sandbox {
    engine: Engine,
    limits: Limits,
    compiler: PathBuf,
    cache: Option<Cache>,
    /// Policies that name one hash share its code, which is freed with the last of them.
    loaded: Mutex<HashMap<String, Weak<Plugin>>>,
}

impl Sandbox {
    /// `compiler` is a program with the [`crate::COMPILE_COMMAND`] subcommand.
    pub fn new(compiler: PathBuf, cache_folder: Option<&Path>, limits: Limits) -> io::Result<Self> {
        let engine = compiler::engine()?;
        let cache = cache_folder.and_then(|folder| {
            let warn = |error: &io::Error| {
                tracing::warn!("not caching compiled plugins in {}: {error}", folder.display());
            };
            Cache::open(folder, &engine).inspect_err(warn).ok()
        });
        let ticking = engine.weak();
        thread::Builder::new().name("plugin-clock".into()).spawn(move || {
            while let Some(engine) = ticking.upgrade() {
                engine.increment_epoch();
                drop(engine);
                thread::sleep(TICK);
            }
        })?;
        Ok(Self { engine, limits, compiler, cache, loaded: Mutex::default() })
    }

    /// The checks that need no compiler.
    pub fn check_header(bytes: &[u8]) -> Result<(), LoadError> {
        match bytes {
            _ if bytes.len() > Limits::PLUGIN_BYTES => Err(LoadError::TooLarge),
            [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(()),
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => Err(LoadError::CoreModule),
            _ => Err(LoadError::NotWasm),
        }
    }

    /// May take as long as the limit on compiling, so call it off the scheduling path.
    pub fn load(&self, bytes: &[u8]) -> Result<Arc<Plugin>, LoadError> {
        Self::check_header(bytes)?;
        let sha256 = sha256_hex(bytes);
        if let Some(plugin) = self.loaded.lock().get(&sha256).and_then(Weak::upgrade) {
            return Ok(plugin);
        }
        self.link(sha256, bytes, None)
    }

    /// Makes a process stand behind the empty component, for as long as the result is kept.
    pub fn load_native(&self, native: NativePlugin) -> Result<Arc<Plugin>, LoadError> {
        self.link(sha256_hex(EMPTY_COMPONENT), EMPTY_COMPONENT, Some(native))
    }

    fn link(
        &self,
        sha256: String,
        bytes: &[u8],
        native: Option<NativePlugin>,
    ) -> Result<Arc<Plugin>, LoadError> {
        let component = self.component(&sha256, bytes)?;
        let plugin =
            Arc::new(Plugin::new(&sha256, bytes, &component, native, self.limits.clone())?);
        let mut loaded = self.loaded.lock();
        loaded.retain(|_, plugin| plugin.strong_count() > 0);
        loaded.insert(sha256, Arc::downgrade(&plugin));
        Ok(plugin)
    }

    /// Code from the cache is mapped from its file, so the kernel can drop what never runs. Where
    /// that fails, as on a volume that is mounted `noexec`, it is copied.
    #[expect(unsafe_code, reason = "wasmtime cannot check compiled code")]
    fn component(&self, sha256: &str, bytes: &[u8]) -> Result<Component, LoadError> {
        // SAFETY: the bytes are wasmtime's own output, straight from our child process or from the
        // cache, which only this user can write and which checks them against a checksum.
        let copy = |compiled: &[u8]| unsafe { Component::deserialize(&self.engine, compiled) };
        // SAFETY: the same, and the cache never writes to an entry that exists.
        let map = |file: &File| unsafe { Component::deserialize_file(&self.engine, path_of(file)) };
        let from_cache = || {
            let file = self.cache.as_ref()?.get(sha256).ok()?;
            map(&file).or_else(|_| copy(&fs::read(path_of(&file))?)).ok()
        };
        if let Some(component) = from_cache() {
            return Ok(component);
        }
        let compiled = compiler::compile(&self.compiler, bytes, &self.limits)?;
        if let Some(Err(error)) = self.cache.as_ref().map(|cache| cache.put(sha256, &compiled)) {
            tracing::warn!("cannot cache the compiled plugin: {error}");
        }
        from_cache()
            .map_or_else(|| copy(&compiled), Ok)
            .map_err(|error| LoadError::Compile(format!("{error:#}")))
    }
}

/// It leads to this very file, whatever has happened to its name.
fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
