//! `fairweave serve`: its options, its socket and its signals. `leader` runs the service.

mod first_token;
mod leader;

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::sync::SetOnce;
use tracing::Level;

use super::Failure;
use super::config::ConfigOptions;
use super::database::DatabaseOptions;
use super::remote::{DATA, refusal};
use crate::server::{Listener, Standby};
use crate::{Config, Error};
use leader::Process;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A TOML file, a scheduler's XML file or a Hadoop conf folder [default: the stored config or,
    /// at first, a queue for each user]
    #[arg(long)]
    config: Option<PathBuf>,
    /// The address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8088")]
    listen: SocketAddr,
    /// The folder that holds the state or, with a database, only the first token
    #[arg(long, value_name = "DIR", default_value = DATA)]
    data: PathBuf,
    #[command(flatten)]
    database_options: DatabaseOptions,
    /// The store's name in the database; of the processes that share it, one leads and the others
    /// stand by [default: default]
    #[arg(long)]
    name: Option<String>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP beyond loopback, since a proxy in front provides TLS
    #[arg(long, conflicts_with = "tls_cert")]
    behind_proxy: bool,
    /// Replace the token named `operator`, and write the new one to the data folder
    #[arg(long)]
    reset_token: bool,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// Log one JSON object a line
    #[arg(long)]
    log_json: bool,
    #[command(flatten)]
    config_options: ConfigOptions,
}

pub(super) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<(), Failure> {
    let logs = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    let logs = logs.with_max_level(arguments.log_level).with_target(false);
    let logs = if io::stderr().is_terminal() { logs } else { logs.with_ansi(false) };
    if arguments.log_json {
        logs.json().init()
    } else {
        logs.init()
    }
    let loaded = arguments.config.as_ref().map(|path| arguments.config_options.load(path));
    let config = loaded.transpose()?.map(|loaded| loaded.config);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    runtime.map_err(refusal)?.block_on(serve(arguments, config, out))
}

async fn serve(
    arguments: &Arguments,
    config: Option<Config>,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let database = arguments.database_options.database()?;
    if database.is_none() && arguments.name.is_some() {
        return Err(refusal("--name needs --database"));
    }
    let listener = listen(arguments).await?;
    let (signal, url) = (stop_signal().map_err(refusal)?, listener.url().map_err(refusal)?);
    let process = Process {
        arguments,
        config,
        front: Standby::new(),
        resets_token: arguments.reset_token.into(),
        stopping: SetOnce::new(),
        drained: SetOnce::new(),
    };
    let mut announce = || {
        // A closed stdout is no reason to stop serving.
        let _ = writeln!(out, "Listening on {url}").and_then(|()| out.flush());
        tracing::info!(url, data = ?arguments.data, ?database, "listening");
    };
    let leading = async {
        let outcome = match &database {
            Some(database) => {
                announce();
                process.lead_in_turn(database).await
            }
            None => process.lead_alone(announce).await,
        };
        let _ = process.stopping.set(());
        outcome
    };
    let stop = async {
        tokio::select! {
            () = signal => tracing::info!("stopping"),
            _ = process.stopping.wait() => {}
        }
        let _ = process.stopping.set(());
    };
    let listening = async {
        listener.serve(process.front.router(), stop).await;
        let _ = process.drained.set(());
    };
    tokio::join!(leading, listening).0
}

fn plainly(error: Error) -> Failure {
    if let Error::Failed(cause) = error { refusal(cause) } else { error.into() }
}

async fn listen(arguments: &Arguments) -> Result<Listener, Failure> {
    let address = arguments.listen;
    let listener = match arguments.tls_cert.as_ref().zip(arguments.tls_key.as_ref()) {
        Some((chain, key)) => Listener::with_tls(address, chain, key).await,
        None if arguments.behind_proxy => Listener::behind_proxy(address).await,
        None => Listener::bind(address).await,
    };
    listener.map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::InvalidInput => "; give --tls-cert and --tls-key, or --behind-proxy",
            _ => "",
        };
        refusal(format!("cannot listen on {address}: {error}{fix}"))
    })
}

/// Completes at SIGTERM or Ctrl-C. Both count from this call on, not from the first poll.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) =
        (tokio::signal::windows::ctrl_shutdown()?, tokio::signal::windows::ctrl_c()?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
