//! Typed functions for each tool, as files.
//!
//! Text from a server reaches them only through [`literals::quote`], [`literals::prose`] with a language's own escapes, or
//! [`super::names::identifiers`].

mod literals;
mod package;
mod python;
#[cfg(feature = "http")]
mod samples;
mod types;
mod typescript;
mod view;

use serde_json::{Value, json};

pub use view::write_files;

use super::servers::Listed;

/// The modules that stand for upstream tools, and so are no packages to install.
pub const OWN_MODULES: [&str; 3] = ["runtime", "servers", "mcp_client_wrapper"];

impl Listed {
    /// One sentence, the signature and a line to paste.
    pub fn describe_briefly(&self) -> Value {
        self.with_python(json!({ "name": self.tool.id, "description": self.tool.summary() }))
    }

    /// The whole description, the schemas, and a line to paste in each language.
    pub fn describe_fully(&self) -> Value {
        let definition = &self.tool.definition;
        let mut entry = json!({
            "name": self.tool.id,
            "description": definition.description,
            "input_schema": definition.input_schema,
        });
        if let Some(schema) = &self.tool.returns {
            entry["output_schema"] = schema.clone();
        }
        entry["typescript"] = typescript::example(&self.server.module, &self.tool).into();
        self.with_python(entry)
    }

    /// A whole program in each language that calls it with sample arguments.
    #[cfg(feature = "http")]
    pub fn sample_programs(&self) -> Value {
        json!({
            "python": samples::python_program(&self.server.module, &self.tool),
            "typescript": samples::typescript_program(&self.server.module, &self.tool),
        })
    }

    fn with_python(&self, mut entry: Value) -> Value {
        entry["signature"] = python::signature(&self.tool).into();
        entry["python"] = python::example(&self.server.module, &self.tool).into();
        entry
    }

    /// Its definition, with its server and its full name.
    pub fn to_json(&self) -> Value {
        let mut object = json!(self.tool.definition);
        object["server"] = json!(self.server.config.name);
        object["id"] = json!(self.tool.id);
        object
    }
}
