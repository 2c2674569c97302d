//! mpmc on crossbeam-channel, with a thread for each task.

use std::thread;

fn main() {
    peer_common::main(|workload, messages, _| {
        assert_eq!(workload, "mpmc", "this peer has one workload");
        peer_common::timed(|| mpmc(messages))
    });
}

fn mpmc(messages: u64) -> u64 {
    let (sender, receiver) = crossbeam_channel::bounded::<u64>(128);
    thread::scope(|scope| {
        let consumers = [(); 4].map(|()| scope.spawn(|| receiver.iter().sum::<u64>()));
        for sender in std::iter::repeat_n(sender, 4) {
            scope.spawn(move || (0..messages).for_each(|message| sender.send(message).unwrap()));
        }
        consumers
            .into_iter()
            .map(|consumer| consumer.join().unwrap())
            .sum()
    })
}
