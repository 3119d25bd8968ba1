//! Work on a project: the `dev` policy, what `--here` guards, portable policies, terminals and coding agents.

mod guards;
mod portable;
mod terminals;
mod toolchains;
mod user_tools;

const DEV: [&str; 3] = ["--policy", "dev", "--here"];
