//! `install_package`, which adds a package to a workspace.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::engine::{Offer, Request};
use crate::error::{Error, Result};
use crate::languages::{Manager, Requirement, manager_named, managers};
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::{ArgumentRules, must_be_one_of};
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};

pub struct InstallPackage;

#[derive(Deserialize, JsonSchema)]
pub struct InstallArguments {
    #[serde(deserialize_with = "manager")]
    #[schemars(with = "String", extend("enum" = Vec::from_iter(managers())))]
    package_manager: Manager,
    /// One or more, as in "a b"
    package: String,
    version: Option<String>,
    session: Option<String>,
}

impl Tool for InstallPackage {
    type Arguments = InstallArguments;
    type Prepared = Request;

    const CATEGORY: Category = Category::Other;
    const RESULT: ResultShape = ResultShape::Program;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::WORKSPACE;

    fn name(&self) -> &'static str {
        "install_package"
    }

    fn description(&self, _: &Offer) -> String {
        "Add packages, and their commands, to the workspace for later calls. Widely used packages need only an import.".into()
    }

    fn annotations(&self, offer: &Offer) -> ToolAnnotations {
        annotations::changes_sandbox_state()
            .open_world(offer.policies.iter().any(|policy| policy.packages.install))
    }

    fn prepare(&self, arguments: InstallArguments) -> Result<Request> {
        let InstallArguments { package_manager, package, version, session } = arguments;
        let mut wanted = Requirement::parse_list(package_manager, &package)?;
        if let Some(version) =
            version.filter(|it| !it.trim().is_empty() && !it.trim().eq_ignore_ascii_case("latest"))
        {
            if wanted.len() > 1 {
                return Err(Error::new(
                    "`version` is for one package; with several, put each one's after its name",
                ));
            }
            wanted = vec![Requirement::parse(package_manager, &package, Some(&version))?];
        }
        Ok(Request { session, ..Request::install_all(wanted) })
    }

    async fn run(&self, request: Request, terms: Terms, _: ToolContext<'_>) -> Result<Dispatch> {
        Ok(Dispatch::run(request, terms))
    }
}

fn manager<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Manager, D::Error> {
    let name = String::deserialize(deserializer)?;
    manager_named(&name).ok_or_else(|| must_be_one_of(managers().map(|manager| manager.name())))
}
