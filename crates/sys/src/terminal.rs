//! Copies one terminal's modes to another, by way of plain numbers.

use std::io;
use std::os::fd::AsFd;

use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex as Key, tcgetattr, tcsetattr,
};

const KEYS: [Key; 16] = [
    Key::VINTR,
    Key::VQUIT,
    Key::VERASE,
    Key::VKILL,
    Key::VEOF,
    Key::VTIME,
    Key::VMIN,
    Key::VSTART,
    Key::VSTOP,
    Key::VSUSP,
    Key::VEOL,
    Key::VREPRINT,
    Key::VDISCARD,
    Key::VWERASE,
    Key::VLNEXT,
    Key::VEOL2,
];

pub fn read_modes(terminal: impl AsFd) -> io::Result<Vec<u32>> {
    let modes = tcgetattr(terminal)?;
    let flags = [modes.input_modes.bits(), modes.output_modes.bits(), modes.local_modes.bits()];
    Ok(flags.into_iter().chain(KEYS.map(|key| modes.special_codes[key].into())).collect())
}

/// An empty list leaves the terminal as it is.
pub fn write_modes(terminal: impl AsFd, numbers: &[u32]) -> io::Result<()> {
    let [input, output, local, keys @ ..] = numbers else { return Ok(()) };
    let mut modes = tcgetattr(&terminal)?;
    modes.input_modes = InputModes::from_bits_retain(*input);
    modes.output_modes = OutputModes::from_bits_retain(*output);
    modes.local_modes = LocalModes::from_bits_retain(*local);
    for (key, code) in KEYS.into_iter().zip(keys) {
        modes.special_codes[key] = *code as u8;
    }
    Ok(tcsetattr(&terminal, OptionalActions::Now, &modes)?)
}
