//! Finds upstream tools and skills, and says as much of each as was asked.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::admission::Caller;
use super::facade::Engine;
use crate::blocking::blocking;
use crate::error::Result;
use crate::protocol::Terms;
use crate::skills::Skill;
use crate::upstream::{Index, Listed, SearchHit, SearchText};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Detail {
    /// Names only
    Name,
    /// With a sentence, the signature and a line to paste
    Summary,
    /// With the whole description and the schemas
    Full,
}

#[derive(Serialize, Deserialize)]
pub struct SearchResults {
    /// The best first.
    pub matches: Vec<Value>,
    /// Why any server's tools are missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unavailable: Vec<String>,
}

impl Detail {
    /// How many matches are worth their room.
    fn max_matches(self) -> usize {
        match self {
            Self::Name => 40,
            Self::Summary => 5,
            Self::Full => 3,
        }
    }

    pub fn of_tool(self, listed: &Listed) -> Value {
        match self {
            Self::Name => json!({ "name": listed.tool.id }),
            Self::Summary => listed.describe_briefly(),
            Self::Full => listed.describe_fully(),
        }
    }

    pub fn of_skill(self, skill: &Skill) -> Value {
        let mut entry = json!({ "name": skill.name, "kind": "skill" });
        if self != Self::Name {
            entry["description"] = json!(skill.description);
        }
        if self == Self::Full && !skill.instructions.is_empty() {
            entry["instructions"] = json!(skill.instructions);
        }
        if self != Self::Name && skill.script.is_ok() {
            entry["call"] = format!("run_skill(name={}, args=[...])", json!(skill.name)).into();
        }
        entry
    }
}

impl Engine {
    pub(crate) async fn search(
        &self,
        caller: &Caller,
        terms: &Terms,
        query: String,
        detail: Detail,
    ) -> Result<SearchResults> {
        let (skills, _) = self.skills(caller, terms).await?;
        let text = |skill: &Skill| SearchText {
            name: skill.name.clone(),
            description: skill.description.clone(),
            other: "skill".into(),
        };
        let extras = skills.iter().map(text).collect();
        let max_hits = detail.max_matches();
        let (hits, unavailable) = match self.tools(caller, terms)? {
            Some(access) => {
                let unavailable = access.list_all(false).await;
                (access.search(query, extras, max_hits).await?, unavailable)
            }
            None => {
                let places = blocking(move || {
                    Index::new(std::iter::empty())?.search(&query, extras, max_hits, |_| true)
                });
                (places.await?.into_iter().map(SearchHit::Extra).collect(), Vec::new())
            }
        };
        let describe = |hit: &SearchHit| match hit {
            SearchHit::Tool(listed) => detail.of_tool(listed),
            SearchHit::Extra(place) => detail.of_skill(&skills[*place]),
        };
        Ok(SearchResults { matches: hits.iter().map(describe).collect(), unavailable })
    }
}
