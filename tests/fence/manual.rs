//! The code that docs/fencing.md shows, so that tests run that very text.

const PAGE: &str = include_str!("../../docs/fencing.md");

/// The first code block after `heading` that contains `phrase`.
pub fn block(heading: &str, phrase: &str) -> &'static str {
    let section = PAGE.split_once(&format!("# {heading}\n")).expect(heading).1;
    let mut blocks = section.split("```").skip(1).step_by(2);
    blocks.find(|block| block.contains(phrase)).expect(phrase).split_once('\n').unwrap().1
}
