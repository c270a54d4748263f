//! Compares names and layouts with what the compiler itself says of seeded random structs.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use fastrand::Rng;
use fsprof_tests::{Launch, Workload, need};

use super::Program;

const SCALARS: [&str; 8] =
    ["char", "short", "int", "long", "float", "double", "void *", "long double"];
const STRUCTS: usize = 40;
const FIRST_PACKED: usize = 32;

/// A path to a scalar. A bit field has no `offsetof`: the program sets it and looks where.
#[derive(Clone)]
struct Leaf {
    path: String,
    is_bit_field: bool,
}

/// A program that prints `struct path offset size alignment` for leaves of each of its structs.
fn generate(rng: &mut Rng) -> Result<String> {
    let mut source = String::from(
        "#include <stddef.h>\n#include <stdio.h>\n#include <string.h>\n\
         static size_t first_set(const void *p) { size_t i = 0; while (!((const char *)p)[i]) i++; return i; }\n",
    );
    let mut main = String::new();
    let mut structs: Vec<Vec<Leaf>> = Vec::new();
    for number in 0..STRUCTS {
        let (members, mut leaves) = members(rng, &structs)?;
        let packing = if number >= FIRST_PACKED { "__attribute__((packed))" } else { "" };
        writeln!(source, "struct {packing} s{number} {{\n{members}}} g{number}[2];")?;
        rng.shuffle(&mut leaves);
        leaves.truncate(12);
        for Leaf { path, is_bit_field } in &leaves {
            let (ty, global) = (format!("struct s{number}"), format!("g{number}"));
            let offset = if *is_bit_field {
                format!(
                    "(memset({global}, 0, sizeof {global}), {global}->{path} = 1, first_set({global}))"
                )
            } else {
                format!("offsetof({ty}, {path})")
            };
            writeln!(
                main,
                r#"printf("{number} {path} %zu %zu %zu\n", {offset}, sizeof({ty}), _Alignof({ty}));"#
            )?;
        }
        structs.push(leaves);
    }
    Ok(format!("{source}int main(void) {{\n{main}}}\n"))
}

fn members(rng: &mut Rng, structs: &[Vec<Leaf>]) -> Result<(String, Vec<Leaf>)> {
    let (mut text, mut leaves) = (String::new(), Vec::new());
    for member in 0..rng.usize(1..7) {
        let mut path = format!("m{member}");
        let mut declarator = path.clone();
        if rng.u8(..5) == 0 {
            // A plain member follows, so that no two bit fields share a byte.
            writeln!(
                text,
                "unsigned : {}, {path} : {}; char after{member};",
                rng.u8(1..12),
                rng.u8(1..20)
            )?;
            leaves.push(Leaf { path, is_bit_field: true });
            continue;
        }
        for _ in 0..rng.usize(..6).saturating_sub(2) {
            let length = rng.usize(2..4);
            write!(declarator, "[{length}]")?;
            write!(path, "[{}]", rng.usize(..length))?;
        }
        let ty = if let Some(inner) =
            rng.choice(0..structs.len().min(12)).filter(|_| rng.u8(..3) == 0)
        {
            let nested =
                |leaf: &Leaf| Leaf { path: format!("{path}.{}", leaf.path), ..leaf.clone() };
            leaves.extend(structs[inner].iter().map(nested));
            format!("struct s{inner}")
        } else {
            leaves.push(Leaf { path, is_bit_field: false });
            SCALARS[rng.usize(..SCALARS.len())].to_owned()
        };
        match rng.u8(..8) {
            0 => writeln!(text, "struct {{ {ty} {declarator}; }};")?,
            1 => writeln!(text, "{ty} {declarator} __attribute__((aligned(64)));")?,
            _ => writeln!(text, "{ty} {declarator};")?,
        }
    }
    Ok((text, leaves))
}

#[test]
fn every_field_is_where_the_compiler_says() -> Result<()> {
    let compilers = [
        ("gcc", "-gdwarf-5"),
        ("gcc", "-gdwarf-4"),
        ("clang", "-gdwarf-5"),
        ("clang", "-gdwarf-4"),
    ];
    for (seed, (compiler, version)) in (1..).zip(compilers) {
        let source = fsprof_tests::paths::cache("layouts")?.join(format!("seed{seed}.c"));
        fs::write(&source, generate(&mut Rng::with_seed(seed))?)?;
        let path = need!(Workload::new(&source).compiler(compiler).flags([version]).build());
        check(&Program::open(&path)?, &Command::new(&path).read()?, &fs::read_to_string(&source)?)
            .with_context(|| format!("{} from {compiler}", source.display()))?;
    }
    Ok(())
}

fn check(program: &Program, printed: &str, source: &str) -> Result<()> {
    let mut wanted = Vec::new();
    for line in printed.lines() {
        let [number, path, offset, size, alignment] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            anyhow::bail!("unexpected output: {line}");
        };
        let [offset, size, alignment]: [u64; 3] =
            [offset.parse()?, size.parse()?, alignment.parse()?];
        let second = program.symbol(&format!("g{number}"))?.start + size;
        wanted.push((second + offset, number, path, offset, size, alignment));
    }
    assert!(wanted.len() > STRUCTS);
    let profile = program.name(&[], wanted.iter().map(|leaf| leaf.0));
    for (access, (_, number, path, offset, size, alignment)) in
        profile.lines[0].accesses.iter().zip(wanted)
    {
        let name = &access.name;
        assert_eq!(name.type_name, Some(format!("struct s{number}")));
        assert_eq!(
            (name.field.as_deref(), name.type_offset),
            (Some(path), Some(offset)),
            "s{number}"
        );
        assert_eq!(name.index.as_deref(), Some("[1]"));
        let layout = &profile.layouts[name.layout.context("no layout")?];
        assert_eq!(layout.size, size, "s{number}");
        // DWARF does not mark packing, so it shows only where it has moved something.
        let may_be_packed = number.parse::<usize>()? >= FIRST_PACKED;
        assert!(
            layout.alignment == alignment || (may_be_packed && layout.alignment > alignment),
            "s{number}"
        );
        let declared =
            layout.declaration.as_ref().and_then(|it| source.lines().nth(it.line as usize - 1));
        assert!(declared.is_some_and(|line| line.ends_with(&format!(" s{number} {{"))));
    }
    Ok(())
}
