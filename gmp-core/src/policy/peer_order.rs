//! The order in which a thief visits other Ps.

/// Every P but one, in the order that Go's thieves use: from a random start, by
/// a random stride that is coprime to their number.
#[derive(Clone, Debug)]
#[doc(alias = "randomOrder", alias = "stealOrder")]
pub struct PeerOrder {
    own: usize,
    count: usize,
    position: usize,
    stride: usize,
    left: usize,
}

impl PeerOrder {
    /// The numbers below `count` other than `own`, in an order that `random` picks.
    pub fn new(own: usize, count: usize, random: u64) -> Self {
        let modulus = count.max(1);
        let mut stride = (random >> 32) as usize % modulus + 1;
        while greatest_common_divisor(stride, modulus) != 1 {
            stride += 1;
        }
        Self {
            own,
            count,
            position: random as u32 as usize % modulus,
            stride,
            left: count,
        }
    }
}

impl Iterator for PeerOrder {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        loop {
            self.left = self.left.checked_sub(1)?;
            self.position = (self.position + self.stride) % self.count;
            if self.position != self.own {
                return Some(self.position);
            }
        }
    }
}

fn greatest_common_divisor(mut a: usize, mut b: usize) -> usize {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
