//! A workspace's packages. Each file uses only those after it.
//!
//! - `requests`: answers a run that asks for packages while it runs
//! - `provision`: which packages a run gets, and what is done about those that its code needs
//! - `additions`: adds packages to a workspace
//! - `environments`: finds an environment in the cache, or has it made
//! - `installer`: runs a manager's installer in a sandbox of its own
//! - `records`, `damage`: a workspace's list of packages, and what is done when that or the cache is damaged

mod additions;
mod background;
mod damage;
mod environments;
mod installer;
mod offer;
mod provision;
mod records;
mod requests;
mod rules;
mod run_packages;
mod session_packages;
mod trial;

pub use installer::Installer;
pub use offer::offer_installs;
pub use provision::{Installs, Provided};
pub use requests::{Delivery, InstallRequests};
pub use run_packages::RunPackages;
pub use session_packages::SessionPackages;
pub use trial::try_install;
