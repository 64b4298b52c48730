//! The lease, the fence and the login, on the server that `.ci/service/postgres.py` starts.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use fairweave::federation::StateStore;
use fairweave::store::{Database, Postgres, PostgresState, Store, StoreError};

use crate::stores::{database_url, new_name, put, rows};

fn url() -> String {
    database_url().expect("run this through .ci/checks/postgres")
}

fn database(url: &str) -> Database {
    Database::new(url).unwrap()
}

/// The text between two marks in the URL.
fn part(after: &str, before: &str) -> String {
    url().split_once(after).unwrap().1.split_once(before).unwrap().0.into()
}

pub(crate) fn sql(statement: &str) -> String {
    let mut psql = Command::new("psql");
    psql.env("PGOPTIONS", r"-c default_transaction_isolation=read\ committed");
    let output = psql.args(["-XAtqc", statement, &url()]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

async fn open(name: &str) -> Postgres {
    Postgres::try_open(&database(&url()), name).await.unwrap()
}

/// Takes a lease from a holder that still trusts it, as a jump of the database's clock would allow.
async fn usurp(name: &str) -> Postgres {
    loop {
        sql(&format!("UPDATE fairweave_leases SET expires = now() WHERE name = '{name}'"));
        match Postgres::try_open(&database(&url()), name).await {
            Err(StoreError::InUse(_)) => {}
            outcome => return outcome.unwrap(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    /// The server's answer is lost, with the connection.
    LostReply,
    /// The client stops before the last message of its call.
    Pause,
}

/// A relay to the server's socket, on which the first `count` calls of a procedure meet a mishap.
/// It tells of each.
fn relay(mishap: Mishap, count: usize, procedure: &'static str) -> (Database, mpsc::Receiver<()>) {
    const SYNC: &[u8] = b"S\0\0\0\x04";
    let socket = format!("{}/.s.PGSQL.{}", part("sslrootcert=", "/ca.pem"), part(".1:", "/"));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url =
        format!("postgres://{}@{}/fairweave", part("//", "@"), listener.local_addr().unwrap());
    let (left, (tell, told)) = (Arc::new(AtomicUsize::new(count)), mpsc::channel());
    let attend = move |mut client: TcpStream| {
        let (mut server, doomed) =
            (UnixStream::connect(&socket)?, Arc::new(AtomicBool::new(false)));
        let (mut from, mut to, lost) = (server.try_clone()?, client.try_clone()?, doomed.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let (length @ 1.., false) = (from.read(&mut bytes)?, lost.load(SeqCst)) {
                to.write_all(&bytes[..length])?;
            }
            to.shutdown(Shutdown::Both)
        });
        let mut bytes = [0; 4096];
        while let length @ 1.. = client.read(&mut bytes)? {
            let mut sent = &bytes[..length];
            let chosen = String::from_utf8_lossy(sent).contains(procedure)
                && left.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok();
            match mishap {
                Mishap::LostReply if chosen => doomed.store(true, SeqCst),
                Mishap::Pause if chosen => sent = sent.strip_suffix(SYNC).unwrap(),
                _ => {}
            }
            server.write_all(sent)?;
            let _ = chosen.then(|| tell.send(()));
        }
        // The server's side stays open, as that of a paused client would.
        std::io::Result::Ok(())
    };
    thread::spawn(move || {
        for (client, attend) in listener.incoming().flatten().zip(std::iter::repeat(attend)) {
            thread::spawn(move || attend(client));
        }
    });
    (database(&url), told)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_old_leader_can_neither_write_nor_read_nor_free_the_lease() {
    for writes in [true, false] {
        let name = new_name();
        let mut old = open(&name).await;
        old.write(&[put("a", "old")]).unwrap();
        let mut new = usurp(&name).await;
        // The count of writes is then the one that the old leader expects.
        new.write(&[put("b", "new")]).unwrap();
        let late =
            if writes { old.write(&[put("b", "old")]) } else { old.read(&mut |_, _| Ok(())) };
        assert!(matches!(late, Err(StoreError::Deposed(_))) && old.held().is_lost(), "{late:?}");
        drop(old);
        let third = Postgres::try_open(&database(&url()), &name).await;
        assert!(matches!(third, Err(StoreError::InUse(_))), "{third:?}");
        assert_eq!(rows(&mut new), [put("a", "old"), put("b", "new")]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_idle_leader_learns_of_a_takeover() {
    let name = new_name();
    let (old, _new) = (open(&name).await, usurp(&name).await);
    assert!(old.held().ended().await.to_string().contains("given the lease to another"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn of_many_that_wait_one_leads_at_a_time() {
    let (name, mut turns) = (new_name(), tokio::task::JoinSet::new());
    for turn in 0..6 {
        let name = name.clone();
        turns.spawn(async move {
            let mut store = Postgres::open(&database(&url()), &name).await.unwrap();
            let before = rows(&mut store).len();
            tokio::task::yield_now().await;
            store.write(&[put([turn], "")]).unwrap();
            before
        });
    }
    assert_eq!(turns.join_all().await, [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_write_whose_reply_is_lost_is_made_once_and_a_late_copy_never() {
    let (name, (database, mishaps)) =
        (new_name(), relay(Mishap::LostReply, 2, "CALL fairweave_write"));
    let mut store = Postgres::try_open(&database, &name).await.unwrap();
    store.write(&[put("k", "1")]).unwrap();
    store.write(&[put("k", "2")]).unwrap();
    assert_eq!(mishaps.try_iter().count(), 2);
    let fence = sql(&format!("SELECT fence FROM fairweave_stores WHERE name = '{name}'"));
    let copy = format!("CALL fairweave_write('{name}', {fence}, 1, '{{t}}', '{{k}}', '{{1}}')");
    assert_eq!(sql(&copy), "2");
    assert_eq!(rows(&mut store), [put("k", "2")]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_leader_that_is_paused_within_a_write_holds_up_nobody() {
    let (name, (database, mishaps)) = (new_name(), relay(Mishap::Pause, 1, "CALL fairweave_write"));
    let mut old = Postgres::try_open(&database, &name).await.unwrap();
    let write = thread::spawn(move || old.write(&[put("k", "old")]));
    mishaps.recv().unwrap();
    let mut new = usurp(&name).await;
    new.write(&[put("k", "new")]).unwrap();
    assert!(matches!(write.join().unwrap(), Err(StoreError::Deposed(_))));
    assert_eq!(rows(&mut new), [put("k", "new")]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_forgot_a_write_gets_no_later_one() {
    let name = new_name();
    let mut store = open(&name).await;
    store.write(&[put("a", "")]).unwrap();
    sql(&format!("UPDATE fairweave_stores SET writes = 0 WHERE name = '{name}'"));
    let refusal = store.write(&[put("b", "")]).unwrap_err();
    assert!(refusal.to_string().contains("has lost writes"), "{refusal}");
    drop(store);
    assert_eq!(rows(&mut open(&name).await), [put("a", "")]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn many_can_found_a_database_together_and_a_later_schema_is_refused() {
    let (schema, mut starts) = (new_name(), tokio::task::JoinSet::new());
    sql(&format!("CREATE SCHEMA {schema}"));
    let database = database(&format!("{}&options=-csearch_path%3D{schema}", url()));
    for _ in 0..8 {
        let database = database.clone();
        starts.spawn(async move { Postgres::try_open(&database, &new_name()).await.map(drop) });
    }
    assert_eq!(starts.join_all().await, vec![Ok(()); 8]);
    assert_eq!(sql(&format!("UPDATE {schema}.fairweave_schema SET version = 2 RETURNING 0")), "0");
    let refusal = Postgres::open(&database, "any").await.unwrap_err();
    assert_eq!(refusal, StoreError::TooNew { found: 2, known: 1 });
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_login_that_cannot_work_fails_at_once_and_shows_no_password() {
    let (url, password) = (url(), part("fairweave:", "@"));
    for (url, cause) in [
        (url.replace("ca.pem", "stranger.pem"), "UnknownIssuer"),
        (url.replace("ca.pem", "stranger.pem").replace("verify-full", "require"), "UnknownIssuer"),
        (url.replace("@127.0.0.1", "@other.invalid") + "&hostaddr=127.0.0.1", "not valid for name"),
        (url.replace("verify-full", "disable"), "no encryption"),
        (url.replace('@', "x@"), "password authentication failed"),
        (url.replace("/fairweave?", "/missing?"), "does not exist"),
    ] {
        let database = database(&url);
        let refusal = Postgres::open(&database, "any").await.unwrap_err();
        let text = format!("{refusal} {refusal:?} {database:?}");
        assert!(text.contains(cause) && !text.contains(&password), "{text}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_logs_in_by_socket_by_certificate_and_past_a_silent_host() {
    let (url, login, folder) = (url(), part("//", "@"), part("sslrootcert=", "/ca.pem"));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    // The tables are then the owner's, whichever test comes first.
    drop(open(&new_name()).await);
    for url in [
        format!("postgresql://{login}@/fairweave?host={folder}&port={}", part(".1:", "/")),
        url.replace(&login, "certified")
            + &format!("&sslcert={folder}/certified.pem&sslkey={folder}/certified.key"),
        url.clone() + "&channel_binding=require",
        url.replace('@', &format!("@{},", silent.local_addr().unwrap())) + "&connect_timeout=2",
    ] {
        let mut store = Postgres::try_open(&database(&url), &new_name()).await.unwrap();
        store.write(&[put("k", "v")]).unwrap();
        assert!(!format!("{store:?}").contains(&part("fairweave:", "@")));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_swap_with_no_answer_fails_and_the_next_call_reconnects() {
    for mishap in [Mishap::LostReply, Mishap::Pause] {
        let (table, (database, _)) = (new_name(), relay(mishap, 1, "CALL fairweave_swap"));
        let state = PostgresState::new(&database);
        assert!(state.swap(&table, "k", None, Some(b"1")).is_err());
        let row = state.get(&table, "k").unwrap().unwrap();
        assert!(state.swap(&table, "k", Some(row.version), None).unwrap().is_some());
    }
}
