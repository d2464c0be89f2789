"""Solve a collection's systems to 1e-8 with no options, and again with `lu` ruled out.

A cell has the last method and preconditioner, and the iterations of all attempts. The second is empty if equal.
"""

import collection
from measuring import print_head, print_row, say

import psbd


def main() -> None:
    parser = collection.new_parser(__doc__)
    parser.add_argument("--attempts", action="store_true", help="also print every attempt")
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    print_head(ctx, "Matrix", "Rows", "Default", "Without `lu`")
    count, solved = 0, [0, 0]
    for line, A, b in collection.systems(options.folder, ctx):
        results = [psbd.solve(A, b, preconditioner=psbd.Auto(lu), check=False) for lu in (True, False)]
        count, cells = count + 1, []
        for k, result in enumerate(results):
            is_solved = (b - A @ result.x).norm() <= 1e-8 * b.norm()
            solved[k] += is_solved
            cells.append(f"{result.method}, {result.preconditioner}: {result.iterations}" if is_solved else "Fails")
        print_row(line["name"], f"{A.shape[0]:,}", cells[0], "" if cells[0] == cells[1] else cells[1])
        for result in results if options.attempts else ():
            say("".join(f"    {attempt}\n" for attempt in result.attempts))
    print_row(f"**Solved, of {count}**", "", *(f"**{each}**" for each in solved))


if __name__ == "__main__":
    main()
