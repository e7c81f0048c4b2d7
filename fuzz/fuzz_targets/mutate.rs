//! Mutations of words and lines. Those of bytes alone nearly always end at the parser.

use libfuzzer_sys::fuzzer_mutate;

const NUMBERS: &str = "0 1 2 3 4 7 8 16 24 31 32 33 64 128 255 256 1024 4096 65535 65536 1048576 -1 -16 2147483647 \
                       2147483648 4294967295 4294967296 9223372036854775807 18446744073709551615";

pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let mutated = str::from_utf8(&data[..size]).ok().and_then(|text| match random.u8(..8) {
        0..4 => with_another_word(text, &mut random),
        4 => with_a_line_of(text, text, &mut random),
        _ => None,
    });
    match mutated {
        Some(text) if text.len() <= max_size => write(&text, data),
        _ => fuzzer_mutate(data, size, max_size),
    }
}

pub fn cross(own: &[u8], other: &[u8], out: &mut [u8], seed: u32) -> usize {
    let [own, other] = [own, other].map(String::from_utf8_lossy);
    let crossed = with_a_line_of(&own, &other, &mut fastrand::Rng::with_seed(seed.into()));
    crossed.filter(|text| text.len() <= out.len()).map_or(0, |text| write(&text, out))
}

/// Replaces a number with one near a limit, or a name with another of the text's that follows the same character.
fn with_another_word(text: &str, random: &mut fastrand::Rng) -> Option<String> {
    let words = text.split(|c: char| !(c.is_alphanumeric() || c == '_')).filter(|word| !word.is_empty());
    let words: Vec<(usize, &str)> = words.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word)).collect();
    let &(at, old) = random.choice(&words)?;
    let new = if old.starts_with(|c: char| c.is_ascii_digit()) {
        random.choice(NUMBERS.split(' ').collect::<Vec<_>>())?
    } else {
        let role = |at: usize| text[..at].chars().next_back().filter(|c| matches!(c, '.' | '%'));
        random.choice(words.iter().filter(|other| role(other.0) == role(at)).collect::<Vec<_>>())?.1
    };
    Some([&text[..at], new, &text[at + old.len()..]].concat())
}

/// Puts a line of `donor` before one of `text`, or in its place, with its indentation.
fn with_a_line_of(text: &str, donor: &str, random: &mut fastrand::Rng) -> Option<String> {
    let mut lines: Vec<&str> = text.lines().collect();
    let (at, new) = (random.choice(0..lines.len())?, random.choice(donor.lines().collect::<Vec<_>>())?);
    let new = [&lines[at][..lines[at].len() - lines[at].trim_start().len()], new.trim_start()].concat();
    lines.splice(at..at + random.usize(..2), [new.as_str()]);
    Some(lines.join("\n"))
}

fn write(text: &str, out: &mut [u8]) -> usize {
    out[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}
