//! The policies: as text, against fakes, under the kit, simulated and live.

mod claims;
mod extremes;
mod fakes;
mod global_fifo;
mod go;
mod kit;
mod live;
mod presets;
mod programs;
mod recorded;
mod replay;
mod sim;
mod sim_time;
mod stalls;
mod starvation;
mod steplog;
mod steps;
mod text;
mod timed;
mod twins;
