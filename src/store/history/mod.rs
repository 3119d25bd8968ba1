//! One record a run, in SQLite. Records wait in memory and are written in batches.

mod database;
mod pending;
mod raw_file;
mod record;
mod retention;
mod spool;

use std::path::PathBuf;

use parking_lot::Mutex;

use super::Store;
use crate::error::{Context, Result};
use database::{Database, DatabaseError};
use pending::Pending;
pub use record::Record;
use spool::Spool;

/// All but [`History::add`] blocks.
pub struct History {
    state: PathBuf,
    pending: Mutex<Pending>,
    /// Opened on first use.
    database: Mutex<Option<Database>>,
}

impl History {
    pub fn new(store: &Store) -> Self {
        Self { state: store.root().into(), pending: Mutex::default(), database: Mutex::default() }
    }

    /// Queues a record. True for the first since the last flush.
    pub fn add(&self, record: Record) -> bool {
        self.pending.lock().push(record)
    }

    /// As [`Self::flush`], for an engine that lives for one run: opening the database would take longer than that
    /// did. The records go to the end of a plain file, which the next flush empties.
    pub fn spool(&self, keep: u32) -> Result<()> {
        let records = self.take_pending();
        match spool::append(&self.state, &records) {
            Ok(size) if size <= spool::MAX_SIZE => Ok(()),
            Ok(_) => self.flush(keep),
            Err(error) => {
                tracing::debug!(%error, "cannot use the history's spool");
                for record in records {
                    self.add(record);
                }
                self.flush(keep)
            }
        }
    }

    /// Writes what is queued, and keeps `keep` records in all.
    pub fn flush(&self, keep: u32) -> Result<()> {
        self.write(Some(keep))
    }

    fn write(&self, keep: Option<u32>) -> Result<()> {
        // Taken first, so that a reader waits for a batch that is being written.
        let mut slot = self.database.lock();
        let (spool, mut records) = Spool::read(&self.state)
            .inspect_err(|error| tracing::warn!(%error, "cannot read the history's spool"))
            .unwrap_or_default();
        records.append(&mut self.take_pending());
        if !records.is_empty() {
            self.on_database(&mut slot, "write", |database| database.insert(&records, keep))?;
        }
        spool.map_or(Ok(()), Spool::clear).cannot(|| "empty the history's spool")
    }

    fn take_pending(&self) -> Vec<Record> {
        // An event loop must not wait for the sort.
        let pending = std::mem::take(&mut *self.pending.lock());
        pending.into_records()
    }

    /// The newest records first: one caller's, or everyone's.
    pub fn newest(&self, caller: Option<&str>, count: u32) -> Result<Vec<Record>> {
        self.on_database(&mut self.database.lock(), "read", |database| database.newest(caller, count))
    }

    pub fn has_records_of(&self, caller: &str) -> Result<bool> {
        self.write(None)?;
        Ok(!self.newest(Some(caller), 1)?.is_empty())
    }

    /// Deletes a caller's records.
    pub fn forget(&self, caller: &str) -> Result<()> {
        self.write(None)?;
        self.on_database(&mut self.database.lock(), "write", |database| database.forget(caller))
    }

    /// Reads all that is stored, so that any damage is found and set aside.
    pub fn check(&self) -> Result<()> {
        self.write(None)?;
        self.on_database(&mut self.database.lock(), "read", |database| database.check())
    }

    /// Does `work`. If that meets damage, the database is replaced and the work is done again.
    fn on_database<T>(
        &self,
        slot: &mut Option<Database>,
        verb: &str,
        work: impl Fn(&mut Database) -> Result<T, DatabaseError>,
    ) -> Result<T> {
        let mut attempt = || {
            if let Some(replaced) = slot.take_if(|database| !database.is_current()) {
                replaced.close_untouched();
            }
            let mut database = slot.take().map_or_else(|| Database::open(&self.state), Ok)?;
            match database.check_header().and_then(|()| work(&mut database)) {
                Err(DatabaseError::Damage(cause)) => work(slot.insert(database.replace(&cause)?)),
                done => {
                    *slot = Some(database);
                    done
                }
            }
        };
        attempt().cannot(|| format!("{verb} {}", self.state.join(database::FILE).display()))
    }
}
