package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

func init() { subcommands = append(subcommands, newCompletionCommand) }

// newCompletionCommand replaces cobra's, which takes an unknown shell for a call for help.
func newCompletionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish", "powershell"}
	return &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print a completion script for bash, zsh, fish or powershell",
		Long: `Print a script that makes SHELL complete pmemwal's commands, flags, directories
and methods. Load it from the shell's startup file. Bash needs the
bash-completion package, and zsh needs compinit.`,
		Example: `  source <(pmemwal completion bash)
  source <(pmemwal completion zsh)
  pmemwal completion fish | source
  pmemwal completion powershell | Out-String | Invoke-Expression`,
		ValidArgs: shells,
		Args:      operands("SHELL"),
		PreRunE: func(_ *cobra.Command, args []string) error {
			if !slices.Contains(shells, args[0]) {
				return fmt.Errorf("unknown shell %q; choose one of %s", args[0], strings.Join(shells, ", "))
			}
			return nil
		},
		RunE: work(func(cmd *cobra.Command, args []string) error {
			root, output := cmd.Root(), cmd.OutOrStdout()
			switch args[0] {
			case "bash":
				return unlessClosedPipe(root.GenBashCompletionV2(output, true))
			case "zsh":
				return unlessClosedPipe(root.GenZshCompletion(output))
			case "fish":
				return unlessClosedPipe(root.GenFishCompletion(output, true))
			}
			return unlessClosedPipe(root.GenPowerShellCompletionWithDesc(output))
		}),
	}
}

// addCompletions offers directories for the operands in cmd's usage line, names for --method and
// --compression, and files for --buffer and keys. The root's default leaves other flags with no offer.
func addCompletions(cmd *cobra.Command) {
	if cmd.ValidArgs == nil && cmd.ValidArgsFunction == nil {
		wanted := len(strings.Fields(cmd.Use)) - 1
		cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) < wanted {
				return nil, cobra.ShellCompDirectiveFilterDirs
			}
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
	}
	for name, complete := range map[string]cobra.CompletionFunc{
		"method":       cobra.FixedCompletions(methodNames(), cobra.ShellCompDirectiveNoFileComp),
		"compression":  cobra.FixedCompletions([]string{"none", "s2", "zstd"}, cobra.ShellCompDirectiveNoFileComp),
		"key-file":     cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		"old-key-file": cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		"buffer":       cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, complete) // fails where cmd has no such flag
	}
}
