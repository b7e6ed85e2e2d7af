//! The event loop that drives the connections.

use std::collections::VecDeque;
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use rustix::buffer::spare_capacity;
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::thread::set_current_timer_slack;

use super::exchange::{Exchange, value_of};
use super::schedule::Schedule;
use super::{Connection, Load, Mode, Outcome, PATIENCE, Target};
use crate::progress::check_interrupt;

const LONGEST_SLEEP: Duration = Duration::from_millis(100);

struct Lane {
    connection: Connection,
    trip_began: Duration,
    owes_wait: bool,
}

pub struct Generator {
    load: Load,
    value: Vec<u8>,
    lanes: Vec<Lane>,
    poller: OwnedFd,
    buffer: Vec<u8>,
    began: Instant,
    under_way: usize,
    last_progress: Duration,
    outcome: Outcome,
}

impl Generator {
    pub fn connect(load: Load, target: &Target) -> Result<Generator> {
        let (poller, mut lanes) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, Vec::new());
        for connection in Connection::open_many(target, load.workload.connections)? {
            let index = epoll::EventData::new_u64(lanes.len() as u64);
            epoll::add(&poller, &connection.socket, index, epoll::EventFlags::IN)?;
            lanes.push(Lane { connection, trip_began: Duration::ZERO, owes_wait: false });
        }
        Ok(Generator {
            value: value_of(load.value_size),
            load,
            lanes,
            poller,
            buffer: vec![0; 1 << 16],
            under_way: 0,
            last_progress: Duration::ZERO,
            outcome: Outcome::empty(),
            began: Instant::now(),
        })
    }

    /// Trips that are under way at the end are finished, or a stall there would go unseen.
    pub fn closed_loop(&mut self, mut goes_on: impl FnMut(Duration) -> bool) -> Result<Outcome> {
        (self.began, self.last_progress) = (Instant::now(), Duration::ZERO);
        for lane in 0..self.lanes.len() {
            self.begin_trip(lane, self.began.elapsed())?;
        }
        let mut events = Vec::with_capacity(256);
        while self.under_way > 0 {
            self.poll(&mut events, LONGEST_SLEEP)?;
            for lane in events.drain(..).map(lane_of) {
                if let Some(now) = self.receive(lane)?
                    && goes_on(now)
                {
                    self.begin_trip(lane, now)?;
                }
            }
        }
        Ok(Outcome {
            elapsed: self.began.elapsed(),
            ..std::mem::replace(&mut self.outcome, Outcome::empty())
        })
    }

    pub(super) fn fixed_rate(mut self, rate: f64, length: Duration) -> Result<Outcome> {
        // By default the kernel may oversleep by 50 µs, which would count as the server's latency.
        set_current_timer_slack(NonZero::new(1))?;
        let kept = self.keep_to(Schedule::new(rate / self.load.workload.depth as f64, length), length * 2);
        // A server that is started later would inherit it.
        set_current_timer_slack(None)?;
        kept.map(|()| Outcome { elapsed: self.began.elapsed().max(length), ..self.outcome })
    }

    fn keep_to(&mut self, mut schedule: Schedule, deadline: Duration) -> Result<()> {
        let (mut free, mut events) = (VecDeque::from_iter(0..self.lanes.len()), Vec::with_capacity(256));
        loop {
            let now = self.began.elapsed();
            if now > deadline {
                for (trips, waited) in schedule.abandon(now) {
                    self.outcome.latencies.record_n(waited.as_nanos() as u64, trips)?;
                    self.outcome.unsent += trips * self.load.workload.depth as u64;
                }
            }
            while let Some(&lane) = free.front()
                && let Some(due) = schedule.take(now)
            {
                free.pop_front();
                self.begin_trip(lane, due)?;
            }
            let sleep = match schedule.next_due() {
                None if self.under_way == 0 => return Ok(()),
                Some(due) if !free.is_empty() => due.saturating_sub(self.began.elapsed()),
                _ => LONGEST_SLEEP,
            };
            self.poll(&mut events, sleep.min(LONGEST_SLEEP))?;
            for lane in events.drain(..).map(lane_of) {
                free.extend(self.receive(lane)?.map(|_| lane));
            }
        }
    }

    fn begin_trip(&mut self, lane: usize, began: Duration) -> Result<()> {
        let (Load { workload, keys, .. }, lane) = (&mut self.load, &mut self.lanes[lane]);
        if keys.left() > 0 {
            (lane.trip_began, lane.owes_wait) = (began, workload.mode == Mode::Wait);
            let operations =
                lane.connection.send(|exchange| workload.begin_trip(exchange, keys, &self.value))?;
            self.outcome.operations += operations as u64;
            self.under_way += 1;
            self.last_progress = self.last_progress.max(began);
        }
        Ok(())
    }

    fn poll(&self, events: &mut Vec<epoll::Event>, sleep: Duration) -> Result<()> {
        let woken = epoll::wait(&self.poller, spare_capacity(events), Some(&sleep.try_into()?));
        if let Ok(0) | Err(Errno::INTR) = woken {
            let is_alive = self.under_way == 0 || self.began.elapsed() < self.last_progress + PATIENCE;
            ensure!(is_alive, "the server has not answered for {PATIENCE:?}");
        } else {
            woken?;
        }
        check_interrupt()
    }

    /// Returns the time, if this ends the lane's trip.
    fn receive(&mut self, lane: usize) -> Result<Option<Duration>> {
        let lane = &mut self.lanes[lane];
        if !lane.connection.receive(&mut self.buffer)? {
            return Ok(None);
        }
        if std::mem::take(&mut lane.owes_wait) {
            lane.connection.send(Exchange::wait)?;
            return Ok(None);
        }
        let now = self.began.elapsed();
        self.outcome.latencies.record((now - lane.trip_began).as_nanos() as u64)?;
        (self.under_way, self.last_progress) = (self.under_way - 1, now);
        Ok(Some(now))
    }
}

fn lane_of(event: epoll::Event) -> usize {
    event.data.u64() as usize
}
