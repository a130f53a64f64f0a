//! Chooses how many threads receive a command's calls, from samples of whether calls queue.

/// The samples on which each choice rests.
const WINDOW: u8 = 8;
const QUEUED_WHEN_BUSY: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    pub receivers: usize,
    /// That spares a lone caller the wake-up of another core, but draws several callers onto one.
    pub wakes_on_callers_cpu: bool,
}

pub struct Load {
    most_receivers: usize,
    /// 0 is one receiver on the caller's CPU. Otherwise it is the number of receivers.
    level: usize,
    samples: u8,
    queued: u8,
    first_caller: u32,
    has_several_callers: bool,
}

impl Load {
    pub fn new(most_receivers: usize) -> Self {
        Self { most_receivers, level: 0, samples: 0, queued: 0, first_caller: 0, has_several_callers: false }
    }

    /// `has_queue` says whether another call was waiting while this caller's was served.
    pub fn sample(&mut self, caller: u32, has_queue: bool) -> Option<Choice> {
        if self.samples == 0 {
            self.first_caller = caller;
        }
        self.samples += 1;
        self.queued += u8::from(has_queue);
        self.has_several_callers |= caller != self.first_caller;
        if self.samples < WINDOW {
            return None;
        }
        let level = match self.queued {
            QUEUED_WHEN_BUSY.. => (self.level + 1).min(self.most_receivers),
            0 if !self.has_several_callers => 0,
            0 => self.level.saturating_sub(1),
            _ => self.level,
        };
        let is_new = level != self.level;
        *self = Self { level, ..Self::new(self.most_receivers) };
        is_new.then_some(Choice { receivers: level.max(1), wakes_on_callers_cpu: level == 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(load: &mut Load, callers: u32, has_queue: bool) -> Option<(usize, bool)> {
        let choices = (0..u32::from(WINDOW)).filter_map(|turn| load.sample(turn % callers, has_queue));
        choices.last().map(|choice| (choice.receivers, choice.wakes_on_callers_cpu))
    }

    #[test]
    fn receivers_are_added_while_calls_queue_and_go_when_they_do_not() {
        let load = &mut Load::new(3);
        assert_eq!(window(load, 4, false), None);
        let growth = [(); 4].map(|()| window(load, 4, true));
        assert_eq!(growth, [Some((1, false)), Some((2, false)), Some((3, false)), None]);
        assert_eq!(window(load, 4, false), Some((2, false)));
        assert_eq!(window(load, 1, false), Some((1, true)));
    }
}
