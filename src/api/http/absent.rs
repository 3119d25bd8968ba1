//! Stands in for the listener in a build without the `http` feature.

use std::sync::Arc;

use crate::config::Config;
use crate::connections::EventLoops;
use crate::engine::Engine;
use crate::error::{Error, Result};

pub struct Site;

impl Site {
    pub fn load(config: &Config) -> Result<Option<Self>> {
        match config.http.listen {
            Some(_) => Err(Error::new("this sandboxd was built without the `http` feature")),
            None => Ok(None),
        }
    }
}

pub struct Listener;

impl Listener {
    pub fn start(_: &Engine, _: Site, _: Arc<EventLoops>) -> Result<Self> {
        Ok(Self)
    }

    pub fn reload(&self, _: Site) {}

    pub fn stop(&self) {}

    pub async fn finish(self) {}
}
