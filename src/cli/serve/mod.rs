//! `fairweave serve`: its options, and the life of its process. `leader` runs the service.

pub(super) mod first_token;
mod leader;

use std::io::Write;
use std::path::PathBuf;

use tokio::sync::SetOnce;

use super::config::ConfigOptions;
use super::daemon::{self, DaemonOptions, plainly, stop_signal};
use super::database::DatabaseOptions;
use super::remote::{DATA, refusal};
use super::{Failure, words};
use crate::config::{Config, Diagnostic};
use crate::server::{Federated, Standby};
use crate::store::Database;
use leader::Process;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A TOML file, a scheduler's XML file or a Hadoop conf folder [default: the stored config or,
    /// at first, a queue for each user]
    #[arg(long)]
    config: Option<PathBuf>,
    #[command(flatten)]
    daemon: DaemonOptions,
    /// The folder that holds the state, the first token and the output of jobs; with a database, not
    /// the state
    #[arg(long, value_name = "DIR", default_value = DATA)]
    data: PathBuf,
    #[command(flatten)]
    database_options: DatabaseOptions,
    /// The store's name in the database; of the processes that share it, one leads and the others
    /// stand by [default: default]
    #[arg(long)]
    name: Option<String>,
    /// Be the sub-cluster of that name in the database's federation
    #[arg(long, requires = "name")]
    federate: bool,
    /// Where routers and other sub-clusters reach this process [default: where it listens]
    #[arg(long, value_name = "URL", requires = "federate")]
    advertise: Option<String>,
    /// Replace the token named `operator`, and write the new one to the data folder
    #[arg(long)]
    reset_token: bool,
    /// The memory that one user's apps, asks and containers may take in the service [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = words::memory)]
    user_memory: Option<u64>,
    #[command(flatten)]
    config_options: ConfigOptions,
}

pub(super) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<(), Failure> {
    arguments.daemon.log.start();
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_name(super::worker::SERVICE);
    let loaded = arguments.config.as_ref().map(|path| arguments.config_options.load(path));
    let config = loaded.transpose()?.map(|loaded| loaded.config);
    daemon::block_on(serve(arguments, config, out))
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
    let listener = arguments.daemon.listen().await?;
    let (signal, url) = (stop_signal().map_err(refusal)?, listener.url().map_err(refusal)?);
    let process = Process {
        arguments,
        config,
        membership: membership(arguments, database.as_ref(), &url)?,
        front: Standby::new(),
        resets_token: arguments.reset_token.into(),
        stopping: SetOnce::new(),
        drained: SetOnce::new(),
    };
    let mut announce = || {
        daemon::announce(&url, out);
        let database = database.as_ref().map(tracing::field::debug);
        tracing::info!(url, data = ?arguments.data, database, "listening");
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

/// The federation to join, and the address that its other processes are to call.
fn membership(
    arguments: &Arguments,
    database: Option<&Database>,
    listening: &str,
) -> Result<Option<(Federated, String)>, Failure> {
    let Some(database) = database.filter(|_| arguments.federate) else {
        // With no database, `--name` has been refused.
        return match arguments.daemon.peer_ca {
            Some(_) => Err(refusal("--peer-ca needs --federate")),
            None => Ok(None),
        };
    };
    let federated = arguments.daemon.federated(database)?;
    let url = arguments.advertise.as_deref().unwrap_or(listening);
    let fix = "give --advertise the https URL at which the routers and other sub-clusters reach it";
    let refused = |why| Diagnostic::error(None, why).with_fix(fix);
    federated.check_address(url).map_err(refused)?;
    if listening.starts_with("https:") && !url.starts_with("https:") {
        return Err(refused(format!("{url} is plain HTTP, but this process serves HTTPS")).into());
    }
    Ok(Some((federated, url.into())))
}
