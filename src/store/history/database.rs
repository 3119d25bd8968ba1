//! `history.db`. A damaged one is set aside whole, and the records that can still be read move to a new one.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Row, TransactionBehavior, params};

use super::Record;
use super::raw_file::RawFile;
use super::retention::{Holding, excess};
use crate::store::{lock_folder, set_aside};

pub const FILE: &str = "history.db";

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY, caller TEXT NOT NULL, record TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS runs_by_caller ON runs (caller, id);
    PRAGMA user_version = 1;";

pub enum DatabaseError {
    /// The file's content is wrong, so trying again will not help.
    Damage(String),
    /// Such as a full disk, or a lock that another engine holds.
    Other(String),
}

impl From<rusqlite::Error> for DatabaseError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, Unknown};
        match error.sqlite_error_code() {
            // Our statements are fixed, so `Unknown` is a table that is missing or is not ours. With no code, a
            // column has the wrong type.
            None | Some(DatabaseCorrupt | NotADatabase | ConstraintViolation | Unknown) => {
                Self::Damage(error.to_string())
            }
            Some(_) => Self::Other(error.to_string()),
        }
    }
}

impl From<io::Error> for DatabaseError {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl fmt::Display for DatabaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Damage(cause) | Self::Other(cause)) = self;
        f.write_str(cause)
    }
}

pub struct Database {
    state: PathBuf,
    connection: Connection,
    /// After `connection`, so that it is closed last.
    file: Arc<RawFile>,
    /// By caller, with the `data_version` at which they were counted. It changes when another engine writes.
    holdings: Option<(i64, HashMap<String, Holding>)>,
}

impl Database {
    pub fn open(state: &Path) -> Result<Self, DatabaseError> {
        // Engines take turns: switching to WAL does not wait for others, and a damaged file must move only once.
        let _turn = lock_folder(state)?;
        Self::open_in_turn(state)
    }

    fn open_in_turn(state: &Path) -> Result<Self, DatabaseError> {
        match Self::connect(state) {
            Err(DatabaseError::Damage(cause)) => {
                set_files_aside(state, &cause)?;
                Self::connect(state)
            }
            connected => connected,
        }
    }

    fn connect(state: &Path) -> Result<Self, DatabaseError> {
        let path = state.join(FILE);
        // SQLite would make the file readable by all, and gives its side files the same mode.
        let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
        if !path.metadata()?.is_file() {
            return Err(DatabaseError::Damage("it is not a file".into()));
        }
        let file = RawFile::open(&path)?;
        let has_log = state.join(format!("{FILE}-wal")).metadata().is_ok_and(|log| log.len() > 0);
        // An empty file is a new database, unless a log shows that it had content.
        if has_log || path.metadata()?.len() > 0 {
            check_header(&file)?;
        }
        let mut connection = Connection::open(&path)?;
        write_back_on_close(&connection, false)?;
        connection.busy_timeout(Duration::from_secs(10))?;
        connection.set_transaction_behavior(TransactionBehavior::Immediate);
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        if connection.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? == 0 {
            connection.execute_batch(SCHEMA)?;
        }
        write_back_on_close(&connection, true)?;
        Ok(Self { state: state.into(), connection, file, holdings: None })
    }

    /// False once another engine has set the file aside, or the operator has removed it.
    pub fn is_current(&self) -> bool {
        self.file.is_at(&self.state.join(FILE))
    }

    /// SQLite would not notice that the file was overwritten, as long as its cache and its log have the pages.
    pub fn check_header(&self) -> Result<(), DatabaseError> {
        check_header(&self.file)
    }

    /// Closes it without writing to a file that may be damaged, or removing the log of the one that replaced it.
    pub fn close_untouched(self) {
        let _ = write_back_on_close(&self.connection, false);
    }

    /// Sets it aside, and returns a new one that has the records which could be read.
    pub fn replace(self, cause: &str) -> Result<Self, DatabaseError> {
        write_back_on_close(&self.connection, false)?;
        let _turn = lock_folder(&self.state)?;
        if !self.is_current() {
            return Self::open_in_turn(&self.state);
        }
        set_files_aside(&self.state, cause)?;
        let mut new = Self::connect(&self.state)?;
        let batch = new.connection.transaction()?;
        // From both ends, since a scan stops at a bad page.
        for order in ["ASC", "DESC"] {
            let query = format!("SELECT id, record FROM runs ORDER BY id {order}");
            let Ok(mut scan) = self.connection.prepare(&query) else { break };
            let mut insert = batch.prepare("INSERT OR IGNORE INTO runs VALUES (?, ?, ?)")?;
            let mut rows = scan.raw_query();
            while let Ok(Some(row)) = rows.next() {
                if let Ok(record) = read_record(row) {
                    insert.execute(params![row.get::<_, i64>(0)?, record.caller, record.to_line()])?;
                }
            }
        }
        batch.commit()?;
        Ok(new)
    }

    /// Adds records. With `keep`, it then drops what is beyond that number.
    pub fn insert(&mut self, records: &[Record], keep: Option<u32>) -> Result<(), DatabaseError> {
        let batch = self.connection.transaction()?;
        let version = batch.pragma_query_value(None, "data_version", |row| row.get(0))?;
        let mut holdings = match self.holdings.take() {
            Some((counted_at, holdings)) if counted_at == version => holdings,
            _ => count_holdings(&batch)?,
        };
        let mut insert = batch.prepare("INSERT INTO runs (caller, record) VALUES (?, ?)")?;
        for record in records {
            let holding = holdings.entry(record.caller.clone()).or_default();
            holding.newest_id = insert.insert([&record.caller, &record.to_line()])?;
            holding.count += 1;
        }
        drop(insert);
        for (caller, count) in excess(&holdings, keep.map_or(u64::MAX, u64::from)) {
            let oldest =
                "DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE caller = ? ORDER BY id LIMIT ?)";
            batch.execute(oldest, params![caller, count as i64])?;
            holdings.entry(caller).and_modify(|holding| holding.count -= count);
        }
        batch.commit()?;
        self.holdings = Some((version, holdings));
        Ok(())
    }

    pub fn newest(&self, caller: Option<&str>, count: u32) -> Result<Vec<Record>, DatabaseError> {
        // With one statement for both, SQLite would not use the index.
        let condition = if caller.is_some() { "caller = ?1" } else { "?1 IS NULL" };
        let query = format!("SELECT id, record FROM runs WHERE {condition} ORDER BY id DESC LIMIT ?2");
        self.connection.prepare(&query)?.query_and_then(params![caller, count], read_record)?.collect()
    }

    pub fn forget(&mut self, caller: &str) -> Result<(), DatabaseError> {
        self.holdings = None;
        self.connection.execute("DELETE FROM runs WHERE caller = ?", [caller])?;
        // Their text would otherwise stay in the free pages and in the log.
        Ok(self.connection.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")?)
    }

    /// Reads every page and every record.
    pub fn check(&self) -> Result<(), DatabaseError> {
        // Or it would answer from its cache, whatever has become of the file.
        self.connection.execute_batch("PRAGMA shrink_memory")?;
        let verdict: String = self.connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(DatabaseError::Damage(verdict.replace('\n', " ")));
        }
        count_holdings(&self.connection)?;
        let mut all = self.connection.prepare("SELECT id, record FROM runs")?;
        all.query_and_then([], read_record)?.try_for_each(|record| record.map(drop))
    }
}

fn check_header(file: &RawFile) -> Result<(), DatabaseError> {
    if file.starts_with(b"SQLite format 3\0")? {
        Ok(())
    } else {
        Err(DatabaseError::Damage("it is not a database".into()))
    }
}

fn write_back_on_close(connection: &Connection, enabled: bool) -> rusqlite::Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, !enabled).map(drop)
}

/// From the columns `id` and `record`.
fn read_record(row: &Row) -> Result<Record, DatabaseError> {
    let id: i64 = row.get(0)?;
    let record = row.get_ref(1)?.as_bytes().ok().and_then(|text| serde_json::from_slice(text).ok());
    record.ok_or_else(|| DatabaseError::Damage(format!("row {id} is not a record")))
}

fn count_holdings(connection: &Connection) -> rusqlite::Result<HashMap<String, Holding>> {
    let read = |row: &Row| {
        let holding = Holding { count: row.get::<_, i64>(1)? as u64, newest_id: row.get(2)? };
        Ok((row.get(0)?, holding))
    };
    connection
        .prepare("SELECT caller, count(*), max(id) FROM runs GROUP BY caller")?
        .query_map([], read)?
        .collect()
}

/// The log and its index go with the database: the log has the newest records, and must not be applied to another.
fn set_files_aside(state: &Path, cause: &str) -> io::Result<()> {
    let kept = set_aside(state, &state.join(FILE), cause)?;
    for ending in ["-wal", "-shm"] {
        let mut beside = kept.clone().into_os_string();
        beside.push(ending);
        match fs::rename(state.join(format!("{FILE}{ending}")), beside) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
