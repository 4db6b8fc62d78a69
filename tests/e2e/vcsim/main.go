// govmomi's vCenter simulator, which Debian ships only as a library. `vcsim CERTIFICATE KEY PASSWORD`
// prints its address, and serves until its standard input closes.
package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/url"
	"os"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

func main() {
	model := simulator.VPX()
	defer model.Remove()
	if err := model.Create(); err != nil {
		log.Fatal(err)
	}
	for _, each := range simulator.Map.All("VirtualMachine") {
		config := each.(*simulator.VirtualMachine).Config
		config.CpuHotAddEnabled, config.MemoryHotAddEnabled = types.NewBool(true), types.NewBool(true)
		config.Hardware.MemoryMB = 4096
	}
	certificate, err := tls.LoadX509KeyPair(os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	model.Service.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	model.Service.Listen = &url.URL{Host: "127.0.0.1:0", User: url.UserPassword("resizer", os.Args[3])}
	server := model.Service.NewServer()
	defer server.Close()
	fmt.Println(server.URL.Host)
	io.Copy(io.Discard, os.Stdin)
}
