//! A rate limit with bursts. The caller brings the time.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Debug, Clone)]
pub struct RateLimit {
    interval: Duration,
    burst: u32,
    /// When everything spent so far will have been earned.
    paid_off: Option<Instant>,
}

impl RateLimit {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self { interval: Duration::from_secs(1) / per_second, burst, paid_off: None }
    }

    /// How long until one more may go.
    pub fn delay(&self, now: Instant) -> Duration {
        self.debt(now).saturating_sub(self.interval * self.burst.saturating_sub(1))
    }

    /// How long until one more may go and leave half of the burst for others.
    pub fn delay_sparing_half(&self, now: Instant) -> Duration {
        self.debt(now).saturating_sub(self.interval * (self.burst / 2))
    }

    /// Takes a turn, and returns how long to wait for it.
    pub fn spend(&mut self, now: Instant) -> Duration {
        let delay = self.delay(now);
        self.paid_off = Some(now + self.debt(now) + self.interval);
        delay
    }

    /// Takes a turn only if it needs no waiting.
    pub fn try_spend(&mut self, now: Instant) -> bool {
        self.delay(now).is_zero() && self.spend(now).is_zero()
    }

    fn debt(&self, now: Instant) -> Duration {
        self.paid_off.map_or(Duration::ZERO, |paid_off| paid_off.saturating_duration_since(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let (mut limit, start) = (RateLimit::new(10, 4), Instant::now());
        let delays: Vec<_> = (0..6).map(|_| limit.spend(start).as_millis()).collect();
        assert_eq!(delays, [0, 0, 0, 0, 100, 200]);
        assert_eq!(limit.delay_sparing_half(start).as_millis(), 400);
        let later = start + Duration::from_secs(60);
        assert_eq!((0..10).filter(|_| limit.try_spend(later)).count(), 4);
    }
}
