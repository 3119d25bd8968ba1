//! The flags of `sandboxctl session`.

use clap::{Args, Subcommand};

#[derive(Args)]
pub struct SessionArgs {
    #[command(subcommand)]
    pub action: SessionAction,
    /// Only the sessions of this workspace
    #[arg(long, global = true, value_name = "NAME")]
    pub workspace: Option<String>,
    /// Only the sessions under this policy
    #[arg(long, global = true, value_name = "NAME")]
    pub policy: Option<String>,
    /// Act on the sessions of this token or user; for admins
    #[arg(long, global = true, value_name = "NAME")]
    pub caller: Option<String>,
}

#[derive(Subcommand)]
pub enum SessionAction {
    /// List your sessions
    #[command(visible_alias = "ls")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End a session and its processes
    Close { name: String },
    /// Make a server inside a session reachable at 127.0.0.1 on the host, until Ctrl-C
    Publish {
        name: String,
        #[arg(value_name = "[HOST_PORT:]PORT", value_parser = parse_ports)]
        ports: (u16, u16),
    },
}

pub fn parse_ports(text: &str) -> Result<(u16, u16), &'static str> {
    let port = |text: &str| {
        text.parse::<std::num::NonZeroU16>().map(u16::from).map_err(|_| "expected a port from 1 to 65535")
    };
    let (host, inside) = text.split_once(':').unwrap_or((text, text));
    Ok((port(host)?, port(inside)?))
}
