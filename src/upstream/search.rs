//! Searches the tools that a policy permits.

use super::access::ToolAccess;
use super::index::{Index, SearchText};
use super::servers::Listed;
use super::text::clip;
use crate::blocking::blocking;
use crate::error::Result;

pub enum SearchHit {
    Tool(Listed),
    /// One of the search's `extras`, by its place among them.
    Extra(usize),
}

impl ToolAccess {
    /// The best `max_hits` of the permitted tools and `extras`.
    pub async fn search(
        &self,
        query: String,
        extras: Vec<SearchText>,
        max_hits: usize,
    ) -> Result<Vec<SearchHit>> {
        // Reading a cache counts as a change, so that comes first.
        for server in &self.upstream.servers {
            server.known().await;
        }
        let access = self.clone();
        let changes = self.upstream.changes();
        let is_current = self
            .upstream
            .index
            .try_lock()
            .is_some_and(|built| built.as_ref().is_some_and(|built| built.0 == changes));
        let tools = if is_current { None } else { Some(self.upstream.known_tools().await) };
        blocking(move || {
            let mut built = access.upstream.index.lock();
            if let Some(tools) = tools
                && built.as_ref().is_none_or(|built| built.0 < changes)
            {
                *built = Some((changes, Index::new(tools.iter().map(Listed::text))?, tools));
            }
            let (_, index, tools) = built.as_mut().expect("built by now");
            let permitted =
                |place: usize| tools.get(place).is_none_or(|listed| access.rules.permits(&listed.tool.id));
            let places = index.search(&query, extras, max_hits, permitted)?;
            let hit = |place: usize| match tools.get(place) {
                Some(listed) => SearchHit::Tool(listed.clone()),
                None => SearchHit::Extra(place - tools.len()),
            };
            Ok(places.into_iter().map(hit).collect())
        })
        .await
    }
}

impl Listed {
    fn text(&self) -> SearchText {
        let definition = &self.tool.definition;
        let properties =
            definition.input_schema["properties"].as_object().into_iter().flat_map(|all| all.keys());
        SearchText {
            name: self.tool.id.clone(),
            description: definition.description.clone(),
            other: properties.take(100).map(|name| clip(name, 100)).collect::<Vec<_>>().join(" "),
        }
    }
}
