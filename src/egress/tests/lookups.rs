//! How many names are resolved at once.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::RwLock;
use tokio::task::JoinSet;

use super::*;
use crate::egress::run::RunNetwork;

static STARTED: AtomicUsize = AtomicUsize::new(0);
static GATE: RwLock<()> = RwLock::const_new(());

#[tokio::test]
async fn a_run_has_8_lookups_at_once_and_all_runs_128() {
    let mut machine = HostNetwork::default();
    machine.resolver = |name| {
        STARTED.fetch_add(1, Ordering::Relaxed);
        drop(GATE.blocking_read());
        resolver(name)
    };
    let authority = Authority::new("test CA").unwrap();
    let trust = Arc::new(Trust::new(vec![authority.certificate().clone()]).unwrap());
    let machine = Arc::new(machine);
    let crate::policy::network::Host::Name(name) =
        crate::policy::network::Endpoint::parse("one.test", 1).unwrap().host
    else {
        panic!("no name")
    };

    let closed = GATE.write().await;
    let mut lookups = JoinSet::new();
    for (runs, each, started) in [(1, 9, 8), (15, 8, 128), (1, 1, 128)] {
        for _ in 0..runs {
            let run = Arc::new(RunNetwork::new(Arc::default(), machine.clone(), trust.clone()));
            for _ in 0..each {
                let run = run.clone();
                let name = name.clone();
                lookups.spawn(async move { run.machine.resolve(&name, &run.lookups).await.unwrap() });
            }
        }
        soon(async {
            while STARTED.load(Ordering::Relaxed) < started {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
        .await;
        // Time for one too many to show itself.
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert_eq!(STARTED.load(Ordering::Relaxed), started);
    }
    drop(closed);
    assert_eq!(soon(lookups.join_all()).await, vec![[IpAddr::from([127, 0, 0, 1])]; 130]);
}
