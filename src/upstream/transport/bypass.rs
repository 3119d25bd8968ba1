//! The large parts of calls, which go around rmcp.

use super::arguments::LargeArguments;
use super::results::Results;

/// What one connection carries past rmcp, as text.
#[derive(Clone)]
pub struct Bypass {
    pub arguments: LargeArguments,
    pub results: Results,
}
