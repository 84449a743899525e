# Reads the listings of "gcov --stdout", and prints the share of lines that ran in each folder of the product.
# Lines that never ran go to the file `missed`. A line of a header counts as run if any source ran it.
BEGIN { FS = ":" }

$2 + 0 == 0 && $3 == "Source" { file = $4; next }

file ~ /^(launcher|lib)\// && $1 ~ /[0-9#]/ && $2 + 0 > 0 {
    line = file ":" $2 + 0
    if (!(line in text))
        text[line] = substr($0, length($1 $2) + 3)
    if ($1 !~ /#/)
        ran[line] = 1
}

function print_row(name, run_count, count, command) {
    printf "%-24s %6d %6d %6.1f%%\n", name, count, count - run_count, 100 * run_count / count | command
}

END {
    by_place = "sort -t: -k1,1 -k2,2n >" missed
    for (line in text) {
        folder = line
        sub(/\/[^\/]*$/, "", folder)
        lines[folder]++
        total++
        if (line in ran) {
            run[folder]++
            total_run++
        } else {
            print line ":" text[line] | by_place
        }
    }
    close(by_place)
    printf "%-24s %6s %6s %7s\n", "folder", "lines", "missed", "run"
    fflush()
    for (folder in lines)
        print_row(folder, run[folder], lines[folder], "sort")
    print_row("total", total_run, total, "sort")
}
