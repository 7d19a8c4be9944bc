// Writes the workbooks, with the table of test_files_typed.py: npm install xlsx; TZ=UTC node make.js
const XLSX = require("xlsx");

const day = (serial) => ({ t: "n", v: serial, z: "m/d/yy" });
const rows = [
  ["firm", "day", "ret", "tic"],
  [1, day(36922), 0, "NA"],
  [2, day(36950), { t: "e", v: 0x2a }, null], // #N/A
  [3, null, -1.234, "Nestlé"],
];
for (const ending of ["xls", "xlsb"]) {
  const book = XLSX.utils.book_new();
  XLSX.utils.book_append_sheet(book, XLSX.utils.aoa_to_sheet(rows), "Returns");
  XLSX.writeFile(book, `table.${ending}`, { bookSST: true, compression: true });
}
