//! Compiles what is to happen to each system call into classic BPF.

use holdpen_sys::seccomp::Instruction;

use super::arguments::Test;

// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// Instructions that go on where the test holds, and otherwise skip the next `skip` instructions.
fn compile_test(test: Test, skip: u8) -> Vec<Instruction> {
    // Both supported architectures are little-endian.
    let low = |index: usize| load(ARGUMENTS + 8 * index as u32);
    let each = |values: &'static [u32]| values.iter().copied().zip((0..values.len() as u8).rev());
    match test {
        Test::AnyBit(index, mask) => vec![low(index), jump(libc::BPF_JSET, mask, 0, skip)],
        Test::NoBit(index, mask) => vec![low(index), jump(libc::BPF_JSET, mask, skip, 0)],
        Test::OneOf(index, values) => {
            let test = |(value, left)| jump(libc::BPF_JEQ, value, left, if left == 0 { skip } else { 0 });
            [low(index)].into_iter().chain(each(values).map(test)).collect()
        }
        Test::NoneOf(index, values) => {
            let test = |(value, left)| jump(libc::BPF_JEQ, value, left + skip, 0);
            [low(index)].into_iter().chain(each(values).map(test)).collect()
        }
        Test::Masked(index, mask, value) => {
            let keep = Instruction {
                code: (libc::BPF_ALU | libc::BPF_AND) as u16,
                if_true: 0,
                if_false: 0,
                operand: mask,
            };
            vec![low(index), keep, jump(libc::BPF_JEQ, value, 0, skip)]
        }
        Test::Is(index, value) => vec![
            low(index),
            jump(libc::BPF_JEQ, value as u32, 0, skip + 2),
            load(ARGUMENTS + 8 * index as u32 + 4),
            jump(libc::BPF_JEQ, (value >> 32) as u32, 0, skip),
        ],
    }
}

/// What happens to one system call: the first case whose tests all hold, or else `otherwise`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Treatment {
    pub cases: Vec<(Vec<Test>, u32)>,
    pub otherwise: u32,
}

impl Treatment {
    pub fn always(action: u32) -> Self {
        Self { cases: Vec::new(), otherwise: action }
    }

    fn compile(&self) -> Vec<Instruction> {
        let case = |(tests, action): &(Vec<Test>, u32)| {
            tests.iter().rev().fold(vec![give(*action)], |rest, test| {
                [compile_test(*test, rest.len() as u8), rest].concat()
            })
        };
        self.cases.iter().flat_map(case).chain([give(self.otherwise)]).collect()
    }
}

/// `by_number[n]` treats call `n`, and its last item treats all higher numbers too.
pub fn compile(architecture: u32, foreign: u32, by_number: &[Treatment]) -> Vec<Instruction> {
    let mut runs: Vec<(u32, &Treatment)> = (0..).zip(by_number).collect();
    runs.dedup_by_key(|(_, treatment)| *treatment);
    let mut program =
        vec![load(ARCHITECTURE), jump(libc::BPF_JEQ, architecture, 1, 0), give(foreign), load(NUMBER)];
    program.extend(search(&runs));
    program
}

/// A binary search for the call's number. Each run starts at the number that it is paired with.
fn search(runs: &[(u32, &Treatment)]) -> Vec<Instruction> {
    let (lower, upper) = runs.split_at(runs.len() / 2);
    let (split, treatment) = upper[0];
    if lower.is_empty() {
        return treatment.compile();
    }
    let lower = search(lower);
    let branch = match u8::try_from(lower.len()) {
        Ok(length) => vec![jump(libc::BPF_JGE, split, length, 0)],
        Err(_) => vec![jump(libc::BPF_JGE, split, 0, 1), jump(libc::BPF_JA, lower.len() as u32, 0, 0)],
    };
    [branch, lower, search(upper)].concat()
}

fn load(offset: u32) -> Instruction {
    Instruction {
        code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16,
        if_true: 0,
        if_false: 0,
        operand: offset,
    }
}

fn jump(condition: u32, operand: u32, if_true: u8, if_false: u8) -> Instruction {
    Instruction { code: (libc::BPF_JMP | condition) as u16, if_true, if_false, operand }
}

fn give(action: u32) -> Instruction {
    Instruction { code: libc::BPF_RET as u16, if_true: 0, if_false: 0, operand: action }
}
