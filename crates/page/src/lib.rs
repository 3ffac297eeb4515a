//! The frame and the style that HTML reports share. A page is one file, and its policy lets it fetch nothing.

#![forbid(unsafe_code)]

/// One report.
#[derive(Clone, Copy, Default)]
pub struct Page<'a> {
    /// Its title, as plain text.
    pub title: &'a str,
    /// Its rules, which follow the shared ones.
    pub style: &'a str,
    /// Its HTML.
    pub body: &'a str,
    /// JSON for the element with the id `data`, and the script that shows it. Without them no script may run.
    pub script: Option<(&'a str, &'a str)>,
}

impl Page<'_> {
    /// The whole document.
    pub fn to_html(self) -> String {
        let Self { title, style, body, script } = self;
        let allowed = if script.is_some() { "; script-src 'unsafe-inline'" } else { "" };
        // In JSON a `<` can stand only within a string, where this means the same and cannot end the element.
        let scripts = script.map_or(String::new(), |(data, code)| {
            format!("<script type=\"application/json\" id=\"data\">{}</script>\n<script>{code}</script>\n", data.replace('<', "\\u003c"))
        });
        format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'{allowed}\">\n\
             <title>{}</title>\n<style>{}{style}</style>\n{body}{scripts}</html>\n",
            escape(title),
            include_str!("page.css")
        )
    }
}

/// `text` as the contents of an element, or of an attribute in double quotes.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
