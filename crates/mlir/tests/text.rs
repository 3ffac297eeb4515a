//! What the parser and the importer make of wrong, odd and damaged text. The Python suite checks results.

mod support;

use seamweld_mlir::{MAX_DEPTH, MAX_OPERATIONS};
use support::import;

const FILES: [&str; 4] = [
    include_str!("../../../tests/mlir/tensors.mlir"),
    include_str!("../../../tests/mlir/kernels.mlir"),
    include_str!("../../../examples/rms_norm.mlir"),
    include_str!("../../../examples/axpy.ttir"),
];

fn error(text: impl Into<Vec<u8>>) -> String {
    import(text).unwrap_err().to_string()
}

fn function(line: &str) -> String {
    format!(
        "func.func @f(%x: tensor<4xf32>, %n: tensor<4xi32>) -> tensor<4xf32> {{\n  {line}\n  return %x : tensor<4xf32>\n}}"
    )
}

#[test]
fn an_error_shows_its_line_with_a_caret() {
    assert_eq!(
        error(function("%0 = arith.addf %x, %y : tensor<4xf32>")),
        "test.mlir:2:23: %y is not defined\n  %0 = arith.addf %x, %y : tensor<4xf32>\n                      ^"
    );
}

#[test]
fn mistakes_point_at_their_operation() {
    for (line, words) in [
        (
            "%0 = mine.shuffle %x : tensor<4xf32>",
            "2:8: mine.shuffle: this operation is not supported",
        ),
        ("%0 = arith.addf %x, %n : tensor<4xf32>", "2:8: arith.addf: its operands are f32 and i32"),
        (
            "%e = tensor.empty() : tensor<2x2xf32> %0 = linalg.fold ins(%x : tensor<4xf32>) outs(%e : tensor<2x2xf32>) -> tensor<2x2xf32>",
            "linalg.fold: this operation is not supported",
        ),
        (
            "%0 = hivm.hir.vreduce <sum> ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) reduce_dims = [0] -> tensor<4xf32>",
            "hivm.hir.vreduce: expected the shape [4] but found [1]",
        ),
        ("%0 = arith.addi %x, %x : tensor<4xf32>", "2:8: arith.addi: it does not take f32"),
        (
            "%0 = math.exp %x : tensor<5xf32>",
            "2:8: math.exp: the result is declared as tensor<5xf32>, but it is f32[4]",
        ),
        (
            "%0 = tensor.extract_slice %x[3] [2] [1] : tensor<4xf32> to tensor<2xf32>",
            "leaves an axis of length 4",
        ),
        ("%0 = math.exp %n : tensor<4xf32> loc(\"model.py\":7:1)", "\nfrom model.py:7:1"),
        ("%0 = arith.constant dense<[1.0, 2.0]> : tensor<3xf32>", "cannot hold 2 elements"),
        ("%0 = call @f(%x, %n) : (tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>", "over 100 deep"),
    ] {
        let message = error(function(line));
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_buffer_of_one_branch_is_not_defined_in_the_other() {
    let text = "func.func @f(%x: memref<4xf32>, %test: i1) {
        cf.cond_br %test, ^then, ^else
      ^then:
        %own = memref.alloc() : memref<4xf32>
        return
      ^else:
        memref.copy %x, %own : memref<4xf32> to memref<4xf32>
        return
    }";
    assert!(error(text).contains("an operand is not defined where it is used"));
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    for text in FILES {
        assert_eq!(
            import(format!("\u{feff}{}", text.replace('\n', "\r\n"))),
            Ok(import(text).unwrap())
        );
        assert_eq!(import(text.replace('\n', "\r")), import(text));
    }
    let wrong = function("%0 = math.exp %y : f32");
    assert_eq!(error(format!("\u{feff}{}", wrong.replace('\n', "\r\n"))), error(wrong));
}

#[test]
fn limits_are_stated() {
    for opening in
        ["module {", "#a = [", "!a = tensor<", "#a = affine_map<(d) -> ((", "#a = dense<["]
    {
        let last = &opening[opening
            .find('=')
            .map_or(0, |_| if opening.starts_with('!') { 5 } else { opening.len() - 1 })..];
        let message = error(format!("{opening}{}", last.repeat(100_000)));
        assert!(message.contains(&format!("the limit of {MAX_DEPTH}")), "{message}");
    }
    let doubling = String::from_iter(
        (0..60).map(|level| format!("#a{} = [#a{level}, #a{level}]\n", level + 1)),
    );
    assert!(error(format!("#a0 = 1\n{doubling}")).contains("limit"));
    assert!(error("a.b\n".repeat(MAX_OPERATIONS + 1)).contains("the limit is 1000000 operations"));
    assert!(error("%a:4097 = a.b").contains("%a has 4097 results, and the limit is 4096"));
    assert!(error(*b"ML\xefR\0").contains("bytecode"));
}

/// `SEAMWELD_FUZZ` is the number of trials.
#[test]
fn damaged_text_never_panics() {
    const NUMBERS: [&str; 9] =
        ["0", "1", "-1", "2", "3", "7", "64", "4294967296", "9223372036854775807"];
    let seeds = Vec::from_iter(FILES.iter().flat_map(|text| text.split("// -----")));
    let trials = std::env::var("SEAMWELD_FUZZ").map_or(5000, |count| count.parse().unwrap());
    let is_word = |own: char| own.is_alphanumeric() && own != 'x' || "%_.".contains(own);
    let (mut accepted, mut failures) = (0, Vec::new());
    for trial in 0..trials {
        let mut random = fastrand::Rng::with_seed(trial);
        let seed = seeds[random.usize(..seeds.len())].chars().collect::<Vec<_>>();
        let mut tokens =
            Vec::from_iter(seed.chunk_by(|a, b| is_word(*a) && is_word(*b)).map(String::from_iter));
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..tokens.len());
            let alike =
                Vec::from_iter(tokens.iter().filter(|own| own.get(..1) == tokens[at].get(..1)));
            tokens[at] = match random.u8(..8) {
                _ if tokens[at].parse::<u64>().is_ok() => {
                    random.choice(NUMBERS).unwrap().to_owned()
                }
                0 => String::new(),
                1 => random.choice(&tokens).unwrap().clone(),
                2 => random.char('\0'..'\u{200}').to_string(),
                _ => random.choice(alike).unwrap().clone(),
            };
        }
        match std::panic::catch_unwind(|| import(tokens.concat())) {
            Ok(outcome) => accepted += u64::from(outcome.is_ok()),
            Err(_) => failures.push(tokens.concat()),
        }
    }
    assert!(failures.is_empty(), "{} texts panic, such as:\n{}", failures.len(), failures[0]);
    assert!((trials / 20..trials * 19 / 20).contains(&accepted), "{accepted} were accepted");
}
