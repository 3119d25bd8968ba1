//! The tests that need what `tests/install-image` makes.

mod pulls;
mod runs;
mod writable;

use super::*;

const ON_DEBIAN: &str = "image = 'debian'";

fn debian_tar() -> String {
    places::installed("image/debian.tar")
}

/// A home with the image `debian`.
fn with_debian() -> Home {
    let home = Home::new();
    home.ctl(&["image", "import", &debian_tar(), "debian"]).ok();
    home
}

/// Runs each test of the walls that a run on the host's system has, and then `more`.
fn check_walls(home: &Home, start: Start, policy: &str, more: impl Fn(&mut Started)) {
    home.start_as(start, policy);
    let mut run = Started::on(start, home, home.daemon());
    crate::isolation::every_run_is_new::ON_ANY_START.iter().for_each(|test| test(&mut run));
    more(&mut run);
}
