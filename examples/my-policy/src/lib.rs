mod fair_share;
mod waiters_first;

pub use fair_share::FairShare;
pub use waiters_first::WaitersFirst;
