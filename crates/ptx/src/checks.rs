//! Checks, and the record that tells the host of the first to fail.

use seamweld_kernel::ir::{Op, Value};

use crate::Emitter;
use crate::code::{Class, Register, define, emit};

/// The first failure of a thread that outlives its checks. It is reported when the tile ends.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub is_absent: Register,
    code: Register,
    detail: Register,
}

impl Emitter<'_> {
    pub(crate) fn begin_checks(&mut self) {
        let has_checks =
            self.kernel.instructions().iter().any(|own| matches!(own.op, Op::Check(_)));
        self.failure = (has_checks && self.block.outlives_checks).then(|| Failure {
            is_absent: define!(self, Class::Truth, "mov.pred", 1),
            code: define!(self, Class::Word, "mov.b32", 0),
            detail: define!(self, Class::Double, "mov.b64", 0),
        });
    }

    pub(crate) fn check(&mut self, code: u32, ok: Value, detail: Value) {
        let Some(failure) = self.failure else {
            assert!(
                !self.is_woven,
                "the threads of a super kernel count on each other, so none may end"
            );
            return self.report_unless(code, ok, detail, true);
        };
        let ok = self.truth(self.scalar(ok));
        let detail = self.integer(self.scalar(detail), Class::Double);
        // Until one fails, each check overwrites what the last left.
        emit!(self, "selp.b32 {0}, {code}, {0}, {1}", failure.code, failure.is_absent);
        emit!(self, "selp.b64 {0}, {detail}, {0}, {1}", failure.detail, failure.is_absent);
        emit!(self, "and.pred {0}, {0}, {ok}", failure.is_absent);
    }

    pub(crate) fn report_unless(&mut self, code: u32, ok: Value, detail: Value, ends_thread: bool) {
        let (position, ok) = (self.values.len(), self.truth(self.scalar(ok)));
        emit!(self, "@{ok} bra after{position}");
        let (code, detail) = (
            define!(self, Class::Word, "mov.b32", code),
            self.integer(self.scalar(detail), Class::Double),
        );
        let detail = define!(self, Class::Double, "mov.b64", detail);
        self.report(code, detail);
        if ends_thread {
            emit!(self, "exit");
        }
        self.code.label(format_args!("after{position}"));
    }

    pub(crate) fn end_checks(&mut self) {
        if let Some(Failure { is_absent, code, detail }) = self.failure {
            emit!(self, "@{is_absent} bra reported");
            self.report(code, detail);
            self.code.label(format_args!("reported"));
        }
    }

    fn report(&mut self, code: Register, detail: Register) {
        let [record, tag] = [0, 1].map(|word| self.parameter(Class::Double, word));
        let earlier =
            define!(self, Class::Double, "ld.volatile.global.b64", format_args!("[{record}]"));
        let is_first = define!(self, Class::Truth, "setp.eq.b64", earlier, 0);
        let name = define!(self, Class::Double, "mad.wide.u32", code, 1, tag);
        let name = define!(self, Class::Double, "add.s64", name, 1);
        emit!(self, "@{is_first} st.volatile.global.v2.b64 [{record}], {{{name}, {detail}}}");
    }
}
