//! The files that make up the wrappers.

use std::collections::BTreeMap;

use super::{python, typescript};
use crate::upstream::catalog::ToolCatalog;

/// Texts by relative path.
pub type WrapperFiles = BTreeMap<String, String>;

/// What the wrappers stand on.
pub const LIBRARY: [(&str, &str); 7] = [
    ("mcp_client_wrapper.py", include_str!("../guest/mcp_client_wrapper.py")),
    ("runtime/__init__.py", include_str!("../guest/runtime/__init__.py")),
    ("runtime/exceptions.py", include_str!("../guest/runtime/exceptions.py")),
    ("runtime/mcp_client.py", include_str!("../guest/runtime/mcp_client.py")),
    ("runtime/mcp_client.ts", include_str!("../guest/runtime/mcp_client.ts")),
    ("runtime/wrappers.py", include_str!("../guest/runtime/wrappers.py")),
    ("servers/__init__.py", ""),
];

/// The files of one server's folder.
pub fn package(catalog: Option<&ToolCatalog>) -> WrapperFiles {
    let Some(catalog) = catalog else { return [("__init__.py".into(), python::UNLISTED.into())].into() };
    let tools: Vec<_> = catalog.tools.iter().map(|tool| &**tool).collect();
    let (init, stub) = python::package(&tools);
    let (typed, plain) = typescript::package(&tools);
    let own = [("__init__.py", init), ("__init__.pyi", stub), ("index.ts", typed), ("index.js", plain)];
    let mut files: WrapperFiles = own.into_iter().map(|(name, text)| (name.into(), text)).collect();
    for tool in tools {
        files.insert(format!("{}.py", tool.names.python), python::module(tool));
        files.insert(format!("{}.ts", tool.names.python), typescript::module(tool));
    }
    files
}
