//! Typed functions for each tool, as files.
//!
//! Text from a server reaches them only through [`literals::quote`], [`literals::prose`] with a language's own escapes, or
//! [`super::names::identifiers`].

mod literals;
mod package;
mod python;
mod types;
mod typescript;
mod view;

use serde_json::{Value, json};

pub use view::write_files;

use super::servers::Listed;

/// The modules that stand for upstream tools, and so are no packages to install.
pub const OWN_MODULES: [&str; 3] = ["runtime", "servers", "mcp_client_wrapper"];

impl Listed {
    pub fn signature(&self) -> String {
        python::signature(&self.tool)
    }

    pub fn python(&self) -> String {
        python::example(&self.server.module, &self.tool)
    }

    pub fn typescript(&self) -> String {
        typescript::example(&self.server.module, &self.tool)
    }

    /// Its definition, with its server and its full name.
    pub fn to_json(&self) -> Value {
        let mut object = json!(self.tool.definition);
        object["server"] = json!(self.server.config.name);
        object["id"] = json!(self.tool.id);
        object
    }
}
