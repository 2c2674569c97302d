//! The policies: as text, against fakes, under the kit, simulated and live.

mod live;
mod text;
